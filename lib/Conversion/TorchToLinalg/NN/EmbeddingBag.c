// Sums, averages or takes the maximum of bags of embeddings.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

typedef enum { BAG_SUM, BAG_MEAN, BAG_MAX } BagMode; // as the `mode` argument numbers them

typedef struct {
  BagMode mode;
  Tensor weight, indices;
  Tensor scales; // may be absent
  Tensor bounds; // bag `i` is the indices from `bounds[i]` up to `bounds[i + 1]`
  Size count, padding;
  bool is_plain; // PyTorch has a kernel of its own for it, which differs in small ways
} Bags;

static Tensor read_bounds(Builder *b, const Args *a, Size length) {
  Tensor offsets = arg_ranked(b, a, "offsets", 1, 1);
  Tensor bounds = checked_indices(b, offsets, size_plus(b, length, 1), NO_NEGATIVES);
  if (arg_flag(b, a, "include_last_offset"))
    require_elements(b, bounds, one_dim(0));
  else
    bounds = t_pad(b, bounds, SHAPE(fixed(0)), SHAPE(fixed(1)), t_int(b, length).value);
  MlirValue first = t_extract(b, bounds, VALUES(size_value(b, fixed(0))));
  MlirValue has_no_bags = size_compare(b, bounds.shape.at[0], EQ, fixed(1));
  require_true(b, s_or(b, has_no_bags, s_is(b, first, EQ, 0)), "the first offset must be 0");
  return bounds;
}

static Bags read_bags(Builder *b, const Args *a) {
  int64_t mode = arg_int(b, a, "mode");
  if (mode < BAG_SUM || mode > BAG_MAX)
    fail(b, "`mode` must be 0, 1 or 2");
  Bags bags = {(BagMode)mode, arg_tensor(b, a, "weight")};
  require_rank(b, bags.weight, "the weight", 2, 2);
  require_dtype(b, bags.weight.dtype, FLOATS);
  Tensor indices = arg_ranked(b, a, "indices", 1, 1);
  require_index_dtype(b, indices);
  bags.indices = t_cast(b, indices, DTYPE_I64);
  bags.scales = arg_optional(b, a, "per_sample_weights");
  if (is_given(bags.scales)) {
    if (mode != BAG_SUM)
      fail(b, "only a sum takes `per_sample_weights`");
    require_same_dtype(b, bags.weight, bags.scales);
    require_same_shape(b, indices.shape, bags.scales.shape, "each index must have one weight");
  }
  bags.bounds = read_bounds(b, a, indices.shape.at[0]);
  bags.count = size_plus(b, bags.bounds.shape.at[0], -1);
  bags.padding = arg_size(b, a, "padding_idx");
  bags.is_plain =
      mode != BAG_MAX && bags.weight.dtype != DTYPE_F64 && surely(b, bags.padding, LT, fixed(0));
  return bags;
}

// Only the plain kernel heeds a last offset that comes before the end of the indices.
static Bags to_the_end(Builder *b, Bags bags) {
  Tensor starts = t_slice(b, bags.bounds, 0, fixed(0), bags.count);
  Tensor end = t_int(b, bags.indices.shape.at[0]);
  bags.bounds = t_pad(b, starts, SHAPE(fixed(0)), SHAPE(fixed(1)), end.value);
  return bags;
}

// A loop over the members of the bag that the enclosing map is at.
typedef struct {
  Control loop;
  MlirValue index, counts; // the padding index does not count
} Members;

static Members begin_members(Builder *b, const Bags *bags, Values initial) {
  MlirValue bag = loop_index(b, 0);
  MlirValue start = s_to_index(b, t_extract(b, bags->bounds, VALUES(bag)));
  MlirValue end = s_to_index(b, t_extract(b, bags->bounds, VALUES(s_plus(b, bag, 1))));
  require_true(b, s_compare(b, LE, start, end), "the offsets must not decrease");
  Members members = {begin_for(b, start, end, size_value(b, fixed(1)), initial)};
  members.index = t_extract(b, bags->indices, VALUES(members.loop.counter));
  members.counts = s_compare(b, NE, members.index, t_int(b, bags->padding).value);
  return members;
}

static Tensor bag_sizes(Builder *b, const Bags *bags) {
  Loops loops = begin_map(b, SHAPE(bags->count), DTYPE_I64, (Tensors){0});
  Members members = begin_members(b, bags, VALUES(t_int(b, fixed(0)).value));
  MlirValue size = members.loop.carried.at[0];
  size = s_add(b, size, s_convert(b, members.counts, DTYPE_BOOL, DTYPE_I64));
  return end_map(b, &loops, end_control(b, &members.loop, VALUES(size)).at[0]);
}

// The result, and for a maximum the index that it came from. An empty bag gives zeros.
static Tensors reduce_bags(Builder *b, const Bags *bags) {
  Shape shape = SHAPE(bags->count, bags->weight.shape.at[1]);
  Dtype dtype = bags->weight.dtype;
  Dtype wide = compute_dtype(dtype);
  MlirValue zero = s_number(b, dtype_type(b, wide), 0);
  MlirValue none = t_int(b, fixed(-1)).value;
  Ints dtypes = bags->mode == BAG_MAX ? INTS(wide, DTYPE_I64) : INTS(wide);
  Loops loops = begin_maps(b, shape, dtypes, (Tensors){0});
  MlirValue column = loop_index(b, 1);
  Members members = begin_members(b, bags, VALUES(zero, none));
  MlirValue accumulator = members.loop.carried.at[0];
  MlirValue source = members.loop.carried.at[1];
  MlirValue row = checked_index(b, members.index, bags->weight.shape.at[0], NO_NEGATIVES);
  MlirValue x = t_extract(b, bags->weight, VALUES(row, column));
  x = s_convert(b, x, dtype, wide);
  if (is_given(bags->scales))
    x = s_mul(b, x, s_widen(b, t_extract(b, bags->scales, VALUES(members.loop.counter)), dtype));
  MlirValue changes = members.counts;
  if (bags->mode == BAG_MAX) {
    MlirValue is_first = s_compare(b, EQ, source, none);
    changes = s_and(b, changes, s_or(b, is_first, s_compare(b, GT, x, accumulator)));
  } else {
    x = s_add(b, accumulator, x);
  }
  accumulator = s_select(b, changes, x, accumulator);
  source = s_select(b, changes, members.index, source);
  Values found = end_control(b, &members.loop, VALUES(accumulator, source));
  found.at[1] = s_max(b, found.at[1], s_like(b, none, 0));
  return end_loops(b, &loops, position_part(b, found, 0, dtypes.count));
}

// The last three results serve the backward pass, and PyTorch's tracer gets some of their shapes
// wrong. So they are left out, unless something reads them.
static void give_if_used(Builder *b, Args *a, Tensor x, Dtype dtype) {
  int position = a->results.count;
  give(b, a, is_used(result(a->op, position)) ? t_cast(b, x, dtype) : (Tensor){0});
}

// The length that is declared for a result, or `otherwise`. The side results vary with the weight's
// strides and with whether it needs a gradient, of which only their types tell.
static int64_t declared_length(const Args *a, int position, int64_t otherwise) {
  if (position >= result_count(a->op) || !is_torch_tensor(type_of(result(a->op, position))))
    return otherwise;
  Ints sizes = tensor_info(type_of(result(a->op, position))).sizes;
  return sizes.count == 1 ? sizes.at[0] : otherwise;
}

enum { FORWARD_ONLY = 1 };
enum { BAG_OF_EACH = 1, BAG_SIZES = 2 }; // among the results

static void embedding_bag(Builder *b, Args *a) {
  Bags given = read_bags(b, a);
  Bags bags = arg_flag(b, a, "include_last_offset") ? to_the_end(b, given) : given;
  Tensors reduced = reduce_bags(b, bags.is_plain ? &given : &bags);
  Tensor offsets = arg_tensor(b, a, "offsets");
  // A sum leaves the sizes at zero.
  bool counts_bags =
      a->variant != FORWARD_ONLY || size_is(bags.count, declared_length(a, BAG_SIZES, DYNAMIC));
  Shape counted = counts_bags ? SHAPE(bags.count) : offsets.shape;
  Tensor sizes = bags.mode == BAG_SUM ? t_full(b, counted, DTYPE_I64, 0) : bag_sizes(b, &bags);
  Tensor output = reduced.at[0];
  if (bags.mode == BAG_MEAN) {
    Tensor one = t_int(b, fixed(1));
    output = t_div(b, output, t_unsqueeze(b, t_apply(b, "aten.maximum", TENSORS(sizes, one)), 1));
  }
  give(b, a, t_narrow(b, output, bags.weight.dtype));

  Dtype dtype = promote_types(arg_tensor(b, a, "indices").dtype, offsets.dtype);
  Tensor ends = t_slice(b, bags.bounds, 0, fixed(1), bags.count);
  // A plain sum does not say which bag each index is in.
  bool names_bags =
      bags.mode != BAG_SUM || !bags.is_plain || declared_length(a, BAG_OF_EACH, 0) != 0;
  Tensor members = t_iota(b, names_bags ? bags.indices.shape.at[0] : fixed(0));
  give_if_used(b, a, t_searchsorted(b, ends, members, RIGHT_SIDE), dtype);
  give_if_used(b, a, sizes, dtype);
  give_if_used(b, a, bags.mode == BAG_MAX ? reduced.at[1] : sizes, dtype);
}

static const Lowering rows[] = {
    {"aten._embedding_bag", .general = embedding_bag},
    {"aten._embedding_bag_forward_only", .general = embedding_bag, .variant = FORWARD_ONLY},
};

const Family embedding_bag_family = {"embedding bags", .stages = TO_LINALG, ROWS(rows)};
