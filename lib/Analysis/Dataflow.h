// Follows values from op to op: what an op uses, and what is constant.
#ifndef TALLOW_ANALYSIS_DATAFLOW_H
#define TALLOW_ANALYSIS_DATAFLOW_H

#include "Support/DeadCode.h"
#include "Support/Inspect.h"
#include "Support/Map.h"

// An op's operands, followed by what its regions use from outside. It may hold repeats.
Values values_used_by(Builder *b, MlirOperation op);
// Replaces those of them that `mapping` has.
void replace_inputs(Builder *b, MlirOperation op, const Map *mapping);
// Clones an op to the cursor, with its inputs replaced as `mapping` says, and maps its results.
MlirOperation clone_mapped(Builder *b, MlirOperation op, Map *mapping);
// Clones a block's ops to the cursor, with these for its arguments, and gives what it yields.
Values clone_block(Builder *b, MlirBlock block, Values arguments);

bool is_weight(MlirOperation op);
// The dense resource of any dialect's constant, or null.
MlirAttribute held_resource(MlirOperation op);
// The set of a function's ops that can run at load: the top-level ones that depend on none of its
// arguments, and those in its branches and loops that work on weights alone. What has
// ATTR_DECODE is not among them.
Map find_constant_ops(Builder *b, MlirOperation function);
bool is_constant(const Map *constant_ops, MlirValue value);

// The functions with bodies that are not kernels.
Ops host_functions(Builder *b, MlirOperation module);
Map functions_by_name(Builder *b, MlirOperation module);
MlirOperation find_function(Builder *b, const Map *functions, MlirAttribute symbol); // or null

#endif
