// Builds dense tensors from builtin values, element by element. A size that is a constant becomes
// part of the type, so whatever is built here has the most static type that it can.
#ifndef TALLOW_ANALYSIS_GENERATE_H
#define TALLOW_ANALYSIS_GENERATE_H

#include "Support/Inspect.h"

MlirType sized_type(Builder *b, Values sizes, MlirType element);
MlirValue build_empty(Builder *b, Values sizes, MlirType element);
MlirValue build_splat(Builder *b, Values sizes, MlirValue element);
MlirValue cast_to_type(Builder *b, MlirValue tensor, MlirType type);

// An all-parallel linalg.generic, whose result is indexed by its loops in order.
typedef struct {
  MlirOperation op;
  Cursor outside;
} Generator;

// `loops` has a list for each input: the loop that indexes each of its dims, or -1 for index 0.
Generator begin_generator(Builder *b, Values sizes, MlirType element, Values inputs,
                          const Ints *loops);
static inline Generator begin_generate(Builder *b, Values sizes, MlirType element) {
  return begin_generator(b, sizes, element, (Values){0}, NULL);
}
MlirValue end_generate(Builder *b, Generator *generator, MlirValue element);
Values generated_position(Builder *b, const Generator *generator);

MlirValue read_at(Builder *b, MlirValue tensor, Values at);
MlirValue write_at(Builder *b, MlirValue tensor, Values at, MlirValue element);
// The same for a vector of integers that are not negative, which go to and from index.
MlirValue read_index(Builder *b, MlirValue vector, MlirValue at);
MlirValue write_index(Builder *b, MlirValue vector, MlirValue at, MlirValue index);
MlirValue index_from(Builder *b, MlirValue integer);
MlirValue index_as(Builder *b, MlirValue index, MlirType integer);

#endif
