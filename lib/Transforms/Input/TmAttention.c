// Lowers tm_tensor.attention to the two matmuls and the softmax that the back ends fuse.
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Support/Scalar.h"
#include "Transforms/Input/TmTensor.h"

#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

enum { QUERY, KEY, VALUE, MASK };

static MlirValue widened(Builder *b, MlirValue x, MlirType type) {
  return same_type(type_of(x), type) ? x : s_cast(b, "arith.extf", x, type);
}

// The loops are those of the result, and then the one that is summed.
static MlirValue multiply(Builder *b, MlirValue lhs, MlirValue rhs, bool transposes_rhs,
                          Values sizes, MlirType element) {
  int k = sizes.count;
  Ints of_lhs = first_dims(b, k);
  Ints of_rhs = first_dims(b, k);
  of_lhs.at[k - 1] = k;
  of_rhs.at[k - 2] = transposes_rhs ? k - 1 : k;
  of_rhs.at[k - 1] = transposes_rhs ? k : k - 1;
  const MlirAffineMap maps[] = {indexing_map(b, k + 1, of_lhs), indexing_map(b, k + 1, of_rhs),
                                indexing_map(b, k + 1, first_dims(b, k))};
  MlirValue zeros = build_splat(b, sizes, s_float(b, element, 0));
  Generator g = begin_generic(b, VALUES(lhs, rhs, zeros), maps, INTS(k));
  MlirValue x = widened(b, g.in.at[0], element);
  MlirValue y = widened(b, g.in.at[1], element);
  return end_generate(b, &g, s_add(b, g.in.at[2], s_mul(b, x, y)));
}

static MlirValue read_scale(Builder *b, MlirOperation op, MlirValue width, MlirType element) {
  MlirAttribute scale = get_attr(op, "scale");
  if (scale.ptr && !mlirAttributeIsAFloat(scale))
    fail(b, "its scale must be a float");
  if (scale.ptr)
    return s_float(b, element, mlirFloatAttrGetValueDouble(scale));
  int64_t size = 0;
  if (constant_int(width, &size))
    return s_float(b, element, 1 / sqrt((double)size));
  return s_unary(b, "math.rsqrt",
                 s_cast(b, "arith.sitofp", index_as(b, width, int_type(b, 64)), element));
}

static MlirValue mask_term(Builder *b, MlirValue mask, MlirType element) {
  if (is_float(type_of(mask)))
    return bit_width(type_of(mask)) > bit_width(element) ? s_cast(b, "arith.truncf", mask, element)
                                                         : widened(b, mask, element);
  MlirValue shown = s_float(b, element, 0);
  return s_select(b, mask, shown, s_float(b, element, -INFINITY));
}

static MlirValue masked_scores(Builder *b, TmOp *tm, Values sizes, MlirType element) {
  Values query = sizes_of(b, &tm->sizes, tm->ins.at[QUERY]);
  MlirValue scale = read_scale(b, tm->op, query.at[query.count - 1], element);
  Values inputs = {0};
  PUSH(b, inputs, multiply(b, tm->ins.at[QUERY], tm->ins.at[KEY], true, sizes, element));
  Ints loops[] = {first_dims(b, sizes.count), first_dims(b, sizes.count)};
  if (tm->ins.count > MASK) {
    MlirValue mask = tm->ins.at[MASK];
    if (rank_of(mask) != sizes.count ||
        !(is_float(type_of(mask)) || same_type(element_of(mask), int_type(b, 1))))
      fail(b, "its mask must have the query's rank, and hold floats or i1");
    Values mask_sizes = sizes_of(b, &tm->sizes, mask);
    for (int dim = 0; dim < sizes.count; dim++)
      if (shape_of(b, mask).at[dim] == 1)
        loops[1].at[dim] = -1;
      else
        require_equal_sizes(b, VALUES(mask_sizes.at[dim]), VALUES(sizes.at[dim]));
    PUSH(b, inputs, mask);
  }
  Generator g = begin_generator(b, sizes, element, inputs, loops);
  MlirValue score = s_mul(b, g.in.at[0], scale);
  return end_generate(
      b, &g, inputs.count > 1 ? s_add(b, score, mask_term(b, g.in.at[1], element)) : score);
}

Values lower_tm_attention(Builder *b, MlirOperation op) {
  TmOp tm = read_tm_op(b, op, 3, 4, 1, "scale");
  MlirValue like = tm.outs.at[0];
  int rank = rank_of(like);
  Values sizes[MASK];
  for (int i = 0; i < MASK; i++) {
    if (rank < 2 || rank_of(tm.ins.at[i]) != rank || !is_float(type_of(like)) ||
        !same_type(element_of(tm.ins.at[i]), element_of(like)))
      fail(b, "its query, key, value and output must be floats of one type and one rank above 1");
    sizes[i] = sizes_of(b, &tm.sizes, tm.ins.at[i]);
  }
  int row = rank - 2;
  int last = rank - 1;
  Values output = replace_entry(b, sizes[QUERY], last, sizes[VALUE].at[last]);
  require_equal_sizes(b, drop_entry(b, sizes[QUERY], row), drop_entry(b, sizes[KEY], row));
  require_equal_sizes(b, drop_entry(b, sizes[KEY], last), drop_entry(b, sizes[VALUE], last));
  require_equal_sizes(b, output, sizes_of(b, &tm.sizes, like));

  MlirType wide = is_half(type_of(like)) ? f32_type(b) : element_of(like);
  MlirValue scores =
      masked_scores(b, &tm, replace_entry(b, sizes[QUERY], last, sizes[KEY].at[row]), wide);
  MlirValue weights = build_softmax(b, scores, last, true);
  MlirValue sums = multiply(b, weights, tm.ins.at[VALUE], false, output, wide);
  return COPY(b, VALUES(cast_to_type(b, convert_floats(b, sums, element_of(like)), type_of(like))));
}
