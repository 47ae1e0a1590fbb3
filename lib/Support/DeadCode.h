// Dead-code elimination, for passes that know more about effects than MLIR does.
#ifndef TALLOW_SUPPORT_DEADCODE_H
#define TALLOW_SUPPORT_DEADCODE_H

#include "Support/Builder.h"

// Whether `part`, which is `op` or lies under it, does something that is worth keeping `op` for.
typedef bool (*EffectTest)(MlirOperation op, MlirOperation part);

// Erases the ops under `root` that have results, none of which is used, and have no effect.
void eliminate_dead_code(Builder *b, MlirOperation root, EffectTest is_effect);
// The same for IR whose only effects are assertions. One inside an scf op keeps that op alive. One
// inside a linalg op only guards that op's result, and goes with it.
void erase_unused_ops(Builder *b, MlirOperation root);

#endif
