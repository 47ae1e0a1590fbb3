// Dead code elimination.
#ifndef TALLOW_SUPPORT_DEADCODE_H
#define TALLOW_SUPPORT_DEADCODE_H

#include "Support/Builder.h"

// Whether `part`, which is `op` or lies under it, does something that is worth keeping `op` for.
typedef bool (*EffectTest)(MlirOperation op, MlirOperation part);

// Erases the ops under `root` that have results, none of which is used, and have no effect.
void sweep(Builder *b, MlirOperation root, EffectTest is_effect);
// The sweep for IR that holds no effects but assertions. One in control flow keeps that alive. One
// in a linalg op only guards that op's result.
void erase_unused_ops(Builder *b, MlirOperation root);

#endif
