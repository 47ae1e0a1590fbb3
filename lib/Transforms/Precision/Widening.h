// Makes single ops compute in f32, between casts from and to a 16-bit float type.
#ifndef TALLOW_TRANSFORMS_PRECISION_WIDENING_H
#define TALLOW_TRANSFORMS_PRECISION_WIDENING_H

#include "Support/Inspect.h"

typedef struct {
  bool (*applies)(MlirType type); // picks the types to widen, by their elements
  Attr flag;                      // for the new casts; `{0}` for none
} Widening;

// Whether the op gives its floats a meaning, rather than moving or casting them.
bool is_arithmetic(MlirOperation op);
bool applies_to_op(Widening w, MlirOperation op); // to an operand or a result

// Replaces a named linalg op, whose body is fixed by its name, with the equivalent generic.
// Any other op stays.
void generalize(Builder *b, MlirOperation op);

// These put the casts at the cursor.
void widen_operand(Builder *b, Widening w, MlirOperation op, int position);
void widen_definition(Builder *b, Widening w, MlirValue value); // its users keep the narrow type

// Gives a linalg op an f32 copy of a tensor or a memref, and rounds an output's back afterwards.
void stage_operand(Builder *b, Widening w, MlirOperation op, int position, bool is_output);

// Widens all operands and results of an op that `is_arithmetic`.
void compute_in_f32(Builder *b, Widening w, MlirOperation op);

// A cast op over a tensor, as a linalg.generic.
MlirValue cast_tensor(Builder *b, const char *cast, MlirValue tensor, MlirType element);

#endif
