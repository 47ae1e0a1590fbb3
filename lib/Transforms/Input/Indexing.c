// Lowers the tensor ops that read or write by index. One that is out of range stops the program.
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Windows.h"
#include "Support/Control.h"
#include "Support/Scalar.h"
#include "Transforms/Input/Input.h"

#include <mlir-c/BuiltinTypes.h>

MlirValue assert_index(Builder *b, MlirValue index, MlirValue size) {
  build_assert(b, s_compare(b, ULT, index, size), "an index is out of range");
  return index;
}

// How the slices of `whole` that `indices` picks lie side by side in a tensor of their own. That
// has the leading dims of `indices`, then those of `whole`, where the picked ones are 1 or left
// out.
typedef struct {
  MlirValue indices;
  Values whole; // its sizes
  int *column;  // for each of its dims: the entry of an index that picks it, or -1
  int leading;
  bool keeps_dims;
  Values sizes;
} Slices;

static Slices read_slices(Builder *b, MlirValue whole, MlirValue indices, MlirAttribute picked,
                          int rank) {
  Map known = {0};
  Slices s = {indices, sizes_of(b, &known, whole), NEW(b, int, rank_of(whole)),
              rank_of(indices) - 1};
  s.keeps_dims = rank == s.leading + s.whole.count;
  APPEND(b, s.sizes, ((Values){sizes_of(b, &known, indices).at, s.leading}));
  Ints dims = attr_ints(b, picked);
  for (int dim = 0, next = 0; dim < s.whole.count; dim++) {
    s.column[dim] = next < dims.count && dims.at[next] == dim ? next++ : -1;
    if (s.column[dim] < 0 || s.keeps_dims)
      PUSH(b, s.sizes, s.column[dim] < 0 ? s.whole.at[dim] : s_index(b, 1));
  }
  return s;
}

static Values position_in_whole(Builder *b, const Slices *s, Values at) {
  Values position = {0};
  for (int dim = 0, next = s->leading; dim < s->whole.count; dim++) {
    if (s->column[dim] < 0) {
      PUSH(b, position, at.at[next++]);
      continue;
    }
    next += s->keeps_dims;
    Values entry = COPY(b, ((Values){at.at, s->leading}));
    PUSH(b, entry, s_index(b, s->column[dim]));
    PUSH(b, position,
         assert_index(b, index_from(b, read_at(b, s->indices, entry)), s->whole.at[dim]));
  }
  return position;
}

Values lower_gather(Builder *b, MlirOperation op) {
  MlirValue source = operand(op, 0);
  Slices s =
      read_slices(b, source, operand(op, 1), get_attr(op, "gather_dims"), rank_of(result(op, 0)));
  Generator g = begin_generate(b, s.sizes, element_of(source));
  MlirValue slices = end_generate(b, &g, read_at(b, source, position_in_whole(b, &s, g.position)));
  return COPY(b, VALUES(cast_to_type(b, slices, type_of(result(op, 0)))));
}

Values lower_scatter(Builder *b, MlirOperation op) {
  MlirValue slices = operand(op, 0);
  Slices s =
      read_slices(b, operand(op, 1), operand(op, 2), get_attr(op, "scatter_dims"), rank_of(slices));
  Nest nest = begin_counts(b, s.sizes, VALUES(operand(op, 1)));
  Values at = position_in_whole(b, &s, nest.at);
  MlirValue whole = write_at(b, nest.carried.at[0], at, read_at(b, slices, nest.at));
  whole = end_nest(b, &nest, VALUES(whole)).at[0];
  return COPY(b, VALUES(cast_to_type(b, whole, type_of(result(op, 0)))));
}

bool inserts_one_element(Builder *b, MlirOperation op) {
  return op_is(op, "tensor.insert_slice") &&
         op_is(definer(operand(op, 0)), "tensor.from_elements") &&
         element_count(b, operand(op, 0)) == 1 &&
         op_in_dialect(mlirOperationGetParentOperation(op), "scf");
}

Values lower_element_slice(Builder *b, MlirOperation op) {
  Values at = read_window(b, op).offsets;
  return COPY(b, VALUES(write_at(b, operand(op, 1), at, operand(definer(operand(op, 0)), 0))));
}
