// A KV cache with a slot for each sequence, and attention that reads it where it lies.
//
// A cache holds a tensor [slots, heads, capacity, width] in the panels that a matmul wants of its
// rhs. `tiled_dim` is that matmul's N: 2 for keys, and 3 for values. So a cache of keys is
// [slots, heads, capacity / 16, width, 16], and one of values [slots, heads, width / 16, capacity,
// 16]. Row `i` of a batch has the slot `slots[i]`, and fills it from the start up to `lengths[i]`.
// No two rows of a write may have the same slot.
#include "Conversion/Builders/Nest.h"
#include "Conversion/Lowering.h"
#include "Dialect/Tallow/Attributes.h"

#include <math.h>

enum { SLOT, HEAD, POSITION, FEATURE, CACHE_RANK };
enum { PANEL = 16 };

// Models hide a key by adding the lowest number of their dtype, or a fraction of it, to its score.
static const double HIDING_BIAS = -30000;

typedef struct {
  Tensor panels;
  int tiled_dim;
  Shape shape; // of what it holds
} Cache;

static Cache arg_cache(Builder *b, const Args *a, const char *name, int64_t tiled_dim, Size width) {
  if (tiled_dim != POSITION && tiled_dim != FEATURE)
    fail(b, "`tiled_dim` must be 2 for keys, or 3 for values");
  Tensor x = arg_ranked(b, a, name, CACHE_RANK + 1, CACHE_RANK + 1);
  require_dtype(b, x.dtype, FLOATS);
  const Size *sizes = x.shape.at;
  bool has_keys = tiled_dim == POSITION;
  Size capacity = has_keys ? size_times(b, sizes[2], PANEL) : sizes[3];
  require(b, sizes[4], EQ, fixed(PANEL), "a cache's last size must be 16");
  require(b, sizes[has_keys ? 3 : 2], EQ, has_keys ? width : size_ceil_div(b, width, fixed(PANEL)),
          "the cache is for heads of another width");
  return (Cache){x, (int)tiled_dim, SHAPE(sizes[SLOT], sizes[HEAD], capacity, width)};
}

// An int64 for each row of the batch, clamped to below `limit`. Only the write checks them: a check
// here would keep CSE from sharing the masks among layers.
static Tensor arg_per_row(Builder *b, const Args *a, const char *name, Size limit) {
  Tensor x = arg_ranked(b, a, name, 1, 1);
  require_dtype(b, x.dtype, INTEGERS);
  Loops loops = begin_map(b, x.shape, DTYPE_I64, TENSORS(x));
  MlirValue clamped = clamp_index(b, s_to_index(b, loops.in[0]), limit);
  return end_map(b, &loops, s_from_index(b, clamped, DTYPE_I64));
}

//===- Writing and reading --------------------------------------------------------------------===//

// The heads are the outermost loop, so that threads can share them.
static Tensor write_cache(Builder *b, const Args *a) {
  Tensor added = arg_ranked(b, a, "added", CACHE_RANK, CACHE_RANK);
  const Size *sizes = added.shape.at;
  Cache cache = arg_cache(b, a, "cache", arg_int(b, a, "tiled_dim"), sizes[FEATURE]);
  Tensor slots = arg_ranked(b, a, "slots", 1, 1);
  Tensor lengths = arg_ranked(b, a, "lengths", 1, 1);
  require_dtype(b, slots.dtype, INTEGERS);
  require_dtype(b, lengths.dtype, INTEGERS);
  require_same_dtype(b, cache.panels, added);
  require_same_shape(b, SHAPE(slots.shape.at[0], lengths.shape.at[0], cache.shape.at[HEAD]),
                     SHAPE(sizes[0], sizes[0], sizes[HEAD]), "the rows and the heads must match");

  Nest nest =
      begin_nest(b, SHAPE(sizes[HEAD], sizes[0], sizes[POSITION]), VALUES(cache.panels.value));
  MlirValue head = nest.at.at[0];
  MlirValue row = nest.at.at[1];
  MlirValue token = nest.at.at[2];
  MlirValue slot =
      checked_index(b, t_extract(b, slots, VALUES(row)), cache.shape.at[SLOT], NO_NEGATIVES);
  MlirValue end = s_to_index(b, t_extract(b, lengths, VALUES(row)));
  MlirValue position = s_add(b, s_sub(b, end, size_value(b, sizes[POSITION])), token);
  position = checked_index(b, position, cache.shape.at[POSITION], NO_NEGATIVES);
  MlirValue zero = s_index(b, 0);
  MlirValue width = size_value(b, sizes[FEATURE]);
  nest_loop(b, &nest, zero, width, s_index(b, 1));
  MlirValue feature = nest.at.at[3];
  MlirValue tiled = cache.tiled_dim == POSITION ? position : feature;
  MlirValue panel = s_with_int(b, "arith.divui", tiled, PANEL);
  MlirValue column = s_with_int(b, "arith.remui", tiled, PANEL);
  Values at = VALUES(slot, head, panel, cache.tiled_dim == POSITION ? feature : position, column);
  MlirValue element = t_extract(b, added, VALUES(row, head, token, feature));
  Tensor updated = t_insert(b, t_carried(cache.panels, nest.carried.at[0]), at, element);
  set_attr(definer(updated.value), ATTR_UNIQUE, unit_attr(b));
  return t_carried(cache.panels, end_nest(b, &nest, VALUES(updated.value)).at[0]);
}

// The first `length` positions of each row's slot.
static Tensor gather(Builder *b, Cache cache, Tensor slots, Size length) {
  require(b, length, LE, cache.shape.at[POSITION], "the cache is too short");
  Tensor whole = t_empty(b, cache.shape, cache.panels.dtype);
  Ints order = INTS(SLOT, HEAD, cache.tiled_dim, POSITION + FEATURE - cache.tiled_dim);
  whole.value = build_value_with(b, "linalg.unpack", type_of(whole.value),
                                 VALUES(cache.panels.value, whole.value),
                                 ATTRS({"outer_dims_perm", dense_i64_attr(b, order)},
                                       {"inner_dims_pos", dense_i64_attr(b, INTS(cache.tiled_dim))},
                                       {"static_inner_tiles", dense_i64_attr(b, INTS(PANEL))}));
  cache.shape.at[POSITION] = length;
  return t_gather_batch(b, whole, slots, cache.shape);
}

static Tensor read_slots(Builder *b, const Args *a) {
  Cache cache = arg_cache(b, a, "cache", arg_int(b, a, "tiled_dim"), arg_size(b, a, "width"));
  Size length = arg_size(b, a, "length");
  require(b, length, GE, fixed(0), "the length must not be negative");
  return gather(b, cache, arg_per_row(b, a, "slots", cache.shape.at[SLOT]), length);
}

//===- Attention ------------------------------------------------------------------------------===//

// The sum of the masks, with a column for each position in the slots, and -infinity where a key is
// hidden or missing. The masks' own columns are those of a batch that is padded to `length`.
static Tensor align_masks(Builder *b, const Args *a, Shape scores, Size columns, Dtype dtype) {
  Tensors masks = arg_tensors(b, a, "masks");
  Shape shape = SHAPE(scores.at[0], fixed(1), scores.at[2], columns);
  for (int i = 0; i < masks.count; i++) {
    require_rank(b, masks.at[i], "each mask", CACHE_RANK, CACHE_RANK);
    if (!size_is(masks.at[i].shape.at[HEAD], 1))
      shape.at[HEAD] = scores.at[HEAD];
  }
  Shape padded = shape;
  padded.at[3] = scores.at[3];
  for (int i = 0; i < masks.count; i++)
    masks.at[i] = t_expand(b, masks.at[i], padded);
  Tensor lengths = arg_per_row(b, a, "lengths", size_plus(b, scores.at[3], 1));
  require(b, lengths.shape.at[0], EQ, shape.at[0], "each row needs a length");

  Access output = access_along(b, t_empty(b, shape, dtype), INTS(0, 1, 2, 3));
  Loops loops =
      begin_loops(b, shape, ACCESSES(access_along(b, lengths, INTS(0))), ACCESSES(output));
  Values at = loop_indices(b, CACHE_RANK);
  MlirValue length = s_to_index(b, loops.in[0]);
  MlirValue is_hidden = s_compare(b, GE, at.at[3], length);
  if (arg_flag(b, a, "pads_left"))
    at.at[3] = s_add(b, at.at[3], s_sub(b, size_value(b, scores.at[3]), length));
  at.at[3] = s_select(b, is_hidden, s_index(b, 0), at.at[3]);
  MlirValue bias = s_number(b, dtype_type(b, dtype), 0);
  for (int i = 0; i < masks.count; i++) {
    MlirValue term = t_extract(b, masks.at[i], at);
    if (masks.at[i].dtype == DTYPE_BOOL)
      is_hidden = s_or(b, is_hidden, s_not(b, term));
    else
      bias = s_add(b, bias, s_convert(b, term, masks.at[i].dtype, dtype));
  }
  is_hidden = s_or(b, is_hidden, s_is(b, bias, LT, HIDING_BIAS));
  return end_map(b, &loops, s_unless(b, is_hidden, -INFINITY, bias));
}

// For each query, the first key that any head sees, or one past the last.
static Tensor visible_bound(Builder *b, Tensor bias, ReductionType type) {
  MlirValue none = s_number(b, dtype_type(b, DTYPE_I32), type == MINIMUM ? INT32_MAX : 0);
  Loops loops = begin_reduce(b, TENSORS(bias), one_dim(HEAD) | one_dim(3),
                             TENSORS(t_number(none, DTYPE_I32)));
  MlirValue bound = s_plus(b, s_from_index(b, loop_index(b, 3), DTYPE_I32), type == MAXIMUM);
  bound = s_select(b, s_is(b, loops.in[0], EQ, -INFINITY), none, bound);
  return end_map(b, &loops, s_reduce(b, type, loops.out[0], bound));
}

// The scores are [batch, cached heads, queries, the query heads of each cached one, keys].
static Tensor mask_scores(Builder *b, const Args *a, Tensor scores, Tensor bias) {
  const Size *sizes = scores.shape.at;
  Access first = access_along(b, visible_bound(b, bias, MINIMUM), INTS(0, 2));
  Access end = access_along(b, visible_bound(b, bias, MAXIMUM), INTS(0, 2));
  bool has_heads = !size_is(bias.shape.at[HEAD], 1);
  bias = t_reshape(b, bias,
                   has_heads ? SHAPE(sizes[0], sizes[1], sizes[3], sizes[2], sizes[4])
                             : SHAPE(sizes[0], sizes[2], sizes[4]));
  Access added = access_along(b, bias, has_heads ? INTS(0, 1, 3, 2, 4) : INTS(0, 2, 4));
  Ints all = INTS(0, 1, 2, 3, 4);
  Access output = access_along(b, t_empty(b, scores.shape, scores.dtype), all);
  Loops loops = begin_loops(
      b, scores.shape, ACCESSES(access_along(b, scores, all), first, end, added), ACCESSES(output));
  set_attr(loops.op, ATTR_KEY_RANGE, unit_attr(b));
  MlirValue score = s_times(b, loops.in[0], arg_float(b, a, "scale"));
  if (has_arg(b, a, "softcap"))
    score = s_times(b, s_math(b, "tanh", score), arg_float(b, a, "softcap"));
  MlirValue key = s_from_index(b, loop_index(b, 4), DTYPE_I32);
  MlirValue is_before = s_compare(b, LT, key, loops.in[1]);
  MlirValue is_outside = s_or(b, is_before, s_compare(b, GE, key, loops.in[2]));
  return end_map(b, &loops, s_unless(b, is_outside, -INFINITY, s_add(b, score, loops.in[3])));
}

// Every sum runs over positions in a slot, from a multiple of KEY_BLOCK on. So its order, and with
// it a query's result, depends neither on the other rows nor on the other queries.
static Tensor attend(Builder *b, const Args *a) {
  Tensor query = arg_ranked(b, a, "query", CACHE_RANK, CACHE_RANK);
  const Size *sizes = query.shape.at;
  Cache keys = arg_cache(b, a, "keys", POSITION, sizes[FEATURE]);
  Cache values = arg_cache(b, a, "values", FEATURE, arg_size(b, a, "width"));
  require_dtype(b, query.dtype, FLOATS);
  if (compute_dtype(query.dtype) != compute_dtype(keys.panels.dtype) ||
      compute_dtype(query.dtype) != compute_dtype(values.panels.dtype))
    fail(b, "the query and the caches must all be float64, or none of them");
  require_same_shape(b, shape_head(keys.shape, POSITION), shape_head(values.shape, POSITION),
                     "the keys and the values must have the same slots and heads");
  Size heads = keys.shape.at[HEAD];
  Size group = size_div(b, sizes[HEAD], heads);
  require(b, size_mul(b, group, heads), EQ, sizes[HEAD],
          "the query's heads must be a multiple of the cache's");
  Tensor slots = arg_per_row(b, a, "slots", keys.shape.at[SLOT]);
  require(b, slots.shape.at[0], EQ, sizes[0], "each row needs a slot");
  Size length = arg_size(b, a, "length");
  require(b, length, GE, fixed(1), "there must be a key");
  Size columns = size_times(b, size_ceil_div(b, length, fixed(KEY_BLOCK)), KEY_BLOCK);
  Tensor bias = align_masks(b, a, SHAPE(sizes[0], sizes[HEAD], sizes[POSITION], length), columns,
                            compute_dtype(query.dtype));

  // The heads that share keys are neighbouring rows of one matmul, so the keys are read once.
  Shape split = SHAPE(sizes[0], heads, group, sizes[POSITION], sizes[FEATURE]);
  Tensor rows = t_transpose(b, t_reshape(b, query, split), 2, 3);
  Shape shape = shape_join(b, shape_head(rows.shape, 4), SHAPE(columns));
  Access lhs = access_along(b, rows, INTS(0, 1, 2, 3, 5));
  Access rhs = access_along(b, gather(b, keys, slots, columns), INTS(0, 1, 4, 5));
  Tensor scores = t_contract(b, shape_join(b, shape, SHAPE(sizes[FEATURE])), lhs, rhs, shape);
  Softmax s = t_softmax(b, mask_scores(b, a, scores, bias), one_dim(4), MASKED_ROWS_GIVE_ZERO);

  shape.at[4] = values.shape.at[FEATURE];
  lhs = access_along(b, s.probabilities, INTS(0, 1, 2, 3, 5));
  rhs = access_along(b, gather(b, values, slots, columns), INTS(0, 1, 5, 4));
  Tensor output = t_contract(b, shape_join(b, shape, SHAPE(columns)), lhs, rhs, shape);
  output = t_transpose(b, t_narrow(b, output, query.dtype), 2, 3);
  return t_reshape(b, output, SHAPE(sizes[0], sizes[HEAD], sizes[POSITION], shape.at[4]));
}

static const Lowering rows[] = {
    {"tallow.cache_write", .lower = write_cache},
    {"tallow.cache_read", .lower = read_slots},
    {"tallow.cached_attention", .lower = attend},
};

const Family kv_cache_family = {"KV caches", .stages = TO_LINALG, ROWS(rows)};
