// The CPU back end's passes, in the order in which its pipeline runs them.
#ifndef TALLOW_TARGET_CPU_PASSES_H
#define TALLOW_TARGET_CPU_PASSES_H

#include "Support/Pass.h"

extern const PassInfo pack_operands_pass;
extern const PassInfo outline_parallel_loops_pass;
extern const PassInfo codegen_pass;
extern const PassInfo split_routines_pass;
extern const PassInfo expand_math_pass;
extern const PassInfo lower_asserts_pass;

#endif
