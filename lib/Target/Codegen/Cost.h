// A rough count of the cycles that one run of a block of generated code takes.
#ifndef TALLOW_TARGET_CODEGEN_COST_H
#define TALLOW_TARGET_CODEGEN_COST_H

#include "Target/Codegen/Emitter.h"

// It takes a dynamic size for a typical one, which is short.
double estimate_cycles(Emitter *e, MlirBlock block);
// Builds the count for the actual sizes, as an f64, in another function. `given` maps the arguments
// of the block's own function to what stands for them there.
MlirValue build_cycles(Emitter *e, MlirBlock block, Map *given);

#endif
