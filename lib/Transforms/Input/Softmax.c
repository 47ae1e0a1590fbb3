// Builds the one form of softmax that the back ends know, as the conversion from torch does.
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Half.h"
#include "Support/Scalar.h"
#include "Transforms/Input/Input.h"

#include <math.h>

MlirValue convert_floats(Builder *b, MlirValue tensor, MlirType element) {
  if (same_type(element_of(tensor), element))
    return tensor;
  Ints loops = first_dims(b, rank_of(tensor));
  Generator g = begin_generator(b, sizes_of(b, &(Map){0}, tensor), element, VALUES(tensor), &loops);
  const char *cast = is_half(element) ? "arith.truncf" : "arith.extf";
  return end_generate(
      b, &g, build_value_with(b, cast, element, VALUES(g.in.at[0]), ATTRS(optional_cast_flag(b))));
}

typedef struct {
  MlirType element;
  int dim;
  Values sizes, row_sizes; // of the input, and of what has one element for each row
  Ints loops[2];           // that index those two
} Rows;

static MlirValue reduce_rows(Builder *b, const Rows *r, MlirValue x, const char *combiner,
                             double initial) {
  const MlirAffineMap maps[] = {indexing_map(b, r->sizes.count, r->loops[0]),
                                indexing_map(b, r->sizes.count, r->loops[1])};
  MlirValue start = build_splat(b, r->row_sizes, s_float(b, r->element, initial));
  Generator g = begin_generic(b, VALUES(x, start), maps, INTS(r->dim));
  return end_generate(b, &g, s_binary(b, combiner, g.in.at[1], g.in.at[0]));
}

static Generator begin_per_row(Builder *b, const Rows *r, MlirValue x) {
  Ints loops = first_dims(b, r->row_sizes.count);
  return begin_generator(b, r->row_sizes, r->element, VALUES(x), &loops);
}

static MlirValue replace_number(Builder *b, const Rows *r, MlirValue x, double from, double to) {
  Generator g = begin_per_row(b, r, x);
  MlirValue is_replaced = s_compare(b, EQ, g.in.at[0], s_float(b, r->element, from));
  return end_generate(b, &g, s_select(b, is_replaced, s_float(b, r->element, to), g.in.at[0]));
}

static MlirValue combine_with_row(Builder *b, const Rows *r, const char *op, MlirValue x,
                                  MlirValue per_row) {
  Generator g = begin_generator(b, r->sizes, r->element, VALUES(x, per_row), r->loops);
  return end_generate(b, &g, s_binary(b, op, g.in.at[0], g.in.at[1]));
}

MlirValue build_softmax(Builder *b, MlirValue x, int dim, bool masked_rows_give_zero) {
  MlirType given = element_of(x);
  Rows r = {is_half(given) ? f32_type(b) : given, dim, sizes_of(b, &(Map){0}, x)};
  r.row_sizes = drop_entry(b, r.sizes, dim);
  r.loops[0] = first_dims(b, r.sizes.count);
  for (int loop = 0; loop < r.sizes.count; loop++)
    if (loop != dim)
      PUSH(b, r.loops[1], loop);
  x = convert_floats(b, x, r.element);

  MlirValue max = reduce_rows(b, &r, x, "arith.maximumf", -INFINITY);
  if (masked_rows_give_zero)
    max = replace_number(b, &r, max, -INFINITY, 0);
  MlirValue shifted = combine_with_row(b, &r, "arith.subf", x, max);
  Generator g = begin_generator(b, r.sizes, r.element, VALUES(shifted), r.loops);
  MlirValue weight = s_unary(b, "math.exp", g.in.at[0]);
  set_attr(definer(weight), ATTR_NONPOSITIVE, unit_attr(b));
  MlirValue weights = end_generate(b, &g, weight);
  MlirValue sum = reduce_rows(b, &r, weights, "arith.addf", 0);
  if (masked_rows_give_zero)
    sum = replace_number(b, &r, sum, 0, 1);
  g = begin_per_row(b, &r, sum);
  MlirValue share = end_generate(b, &g, s_div(b, s_float(b, r.element, 1), g.in.at[0]));
  MlirValue probabilities = combine_with_row(b, &r, "arith.mulf", weights, share);
  if (dim == r.sizes.count - 1)
    set_attr(definer(probabilities), ATTR_SOFTMAX, int_attr(b, 64, masked_rows_give_zero));
  return convert_floats(b, probabilities, given);
}

Values lower_softmax(Builder *b, MlirOperation op) {
  MlirValue x = operand(op, 0);
  if (!is_tensor(x) || !is_float(type_of(x)) ||
      !same_type(element_of(x), element_of(result(op, 0))))
    fail(b, "its input and its output must be tensors of one float type");
  MlirValue y = build_softmax(b, x, (int)attr_int(get_attr(op, "dimension")), false);
  return COPY(b, VALUES(cast_to_type(b, y, type_of(result(op, 0)))));
}
