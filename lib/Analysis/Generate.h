// Builds dense tensors from builtin values, element by element. A size that is a constant becomes
// part of the type, so whatever is built here has the most static type that it can.
#ifndef TALLOW_ANALYSIS_GENERATE_H
#define TALLOW_ANALYSIS_GENERATE_H

#include "Support/Inspect.h"
#include "Support/Map.h"

#include <mlir-c/AffineMap.h>

MlirType sized_type(Builder *b, Values sizes, MlirType element);
MlirValue build_empty(Builder *b, Values sizes, MlirType element);
MlirValue build_splat(Builder *b, Values sizes, MlirValue element);
MlirValue cast_to_type(Builder *b, MlirValue tensor, MlirType type);
// Reshapes from or to a vector. `sizes` are those that `type` leaves open, if this is an expansion.
MlirValue reshape_vector(Builder *b, MlirValue tensor, MlirType type, Values sizes);
MlirValue reshape_static(Builder *b, MlirValue tensor, MlirType type); // by way of a vector

// Makes two dimensions of one whose size is static.
MlirValue split_dim(Builder *b, Map *known_sizes, MlirValue tensor, int dim, int64_t inner);
MlirValue pad_dim(Builder *b, Map *known_sizes, MlirValue tensor, int dim, MlirValue size,
                  MlirValue element);
void fill_padding(Builder *b, MlirOperation pad, MlirValue element); // gives the op its body

Ints first_dims(Builder *b, int count); // 0, 1, 2 ...
// For an op with `rank` loops: `loops` has the one that indexes each dimension, or -1 for index 0.
MlirAffineMap indexing_map(Builder *b, int rank, Ints loops);
MlirValue build_index(Builder *b, int loop); // in the body of a linalg.generic

// An op whose body gives one element. Each `begin` moves the cursor into that body.
typedef struct {
  MlirOperation op;
  Cursor outside;
  Values in;       // the body's arguments
  Values position; // of the element; only the last two `begin`s give it
} Generator;

// A linalg.generic with a map for each operand. The last is its output, which may be a memref.
Generator begin_generic(Builder *b, Values operands, const MlirAffineMap *maps, Ints reductions);
// One that is all parallel, and whose result is indexed by its loops in order. `loops` has a list
// for each input: the loop that indexes each of its dims, or -1 for index 0.
Generator begin_generator(Builder *b, Values sizes, MlirType element, Values inputs,
                          const Ints *loops);
Generator begin_generate(Builder *b, Values sizes, MlirType element); // one without inputs
Generator begin_tensor_generate(Builder *b, MlirType type, Values dynamic_sizes);
MlirValue end_generate(Builder *b, Generator *generator, MlirValue element); // gives the output

Values replace_entry(Builder *b, Values list, int position, MlirValue entry); // in a copy
Values drop_entry(Builder *b, Values list, int position);
MlirValue read_at(Builder *b, MlirValue tensor, Values at);
MlirValue write_at(Builder *b, MlirValue tensor, Values at, MlirValue element);
// The same for a vector of integers that are not negative, which go to and from index.
MlirValue read_index(Builder *b, MlirValue vector, MlirValue at);
MlirValue write_index(Builder *b, MlirValue vector, MlirValue at, MlirValue index);
MlirValue index_from(Builder *b, MlirValue integer);
MlirValue index_as(Builder *b, MlirValue index, MlirType integer);

#endif
