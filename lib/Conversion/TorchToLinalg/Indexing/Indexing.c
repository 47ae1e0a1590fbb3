// Ops that read elements at positions which other tensors hold.
#include "Conversion/TorchToLinalg/Indexing/Indexing.h"

void require_index_dtype(Builder *b, Tensor indices) {
  if (indices.dtype != DTYPE_I64 && indices.dtype != DTYPE_I32)
    fail(b, "indices must be int64 or int32, not %s", dtype_name(indices.dtype));
}

// The check is a step of its own, so it runs once for each index and not for each element read.
Tensor checked_indices(Builder *b, Tensor indices, Size size, Negatives negatives) {
  require_index_dtype(b, indices);
  Loops loops = begin_map(b, indices.shape, DTYPE_I64, TENSORS(indices));
  return end_map(b, &loops,
                 s_from_index(b, checked_index(b, loops.in[0], size, negatives), DTYPE_I64));
}

bool is_mask(Tensor index) {
  return is_given(index) && (index.dtype == DTYPE_BOOL || index.dtype == DTYPE_U8);
}

// A mask stands for the coordinates of its true elements: an index for each dim that it covers.
static Tensors expand_masks(Builder *b, Tensor base, Tensors indices) {
  Tensors expanded = {0};
  for (int i = 0; i < indices.count; i++) {
    Tensor index = indices.at[i];
    if (!is_mask(index)) {
      PUSH(b, expanded, index);
      continue;
    }
    require_rank(b, index, "a mask", 1, MAX_RANK);
    Tensor coordinates = t_nonzero(b, index);
    for (int d = 0; d < index.shape.rank; d++) {
      if (expanded.count < base.shape.rank)
        require(b, index.shape.at[d], EQ, base.shape.at[expanded.count],
                "a mask must match the dims that it covers");
      PUSH(b, expanded, t_select(b, coordinates, 1, fixed(d)));
    }
  }
  return expanded;
}

// The index tensors broadcast to one block of dims. It replaces the indexed dims if they are
// neighbours, and otherwise comes first.
Indexing resolve_indices(Builder *b, Tensor base, Tensors indices, Negatives negatives) {
  indices = expand_masks(b, base, indices);
  if (indices.count > base.shape.rank)
    fail(b, "%d indices are too many for %d dims", indices.count, base.shape.rank);
  Dims indexed = 0;
  Shape block = {0};
  for (int d = 0; d < indices.count; d++)
    if (is_given(indices.at[d])) {
      indexed |= one_dim(d);
      block = broadcast_shapes(b, block, indices.at[d].shape);
    }
  Ints dims = dims_list(b, indexed);
  bool are_neighbours = dims.count && dims.at[dims.count - 1] - dims.at[0] == dims.count - 1;
  int first = are_neighbours ? (int)dims.at[0] : 0;
  Shape others = shape_without(base.shape, indexed);
  Shape trailing = shape_tail(others, first);
  Indexing indexing = {shape_join(b, shape_join(b, shape_head(others, first), block), trailing)};

  Shape ones = shape_of_ones(trailing);
  for (int d = 0, other = 0; d < base.shape.rank; d++)
    if (has_dim(indexed, d)) {
      Tensor index = checked_indices(b, indices.at[d], base.shape.at[d], negatives);
      indexing.index[d] = t_reshape(b, index, shape_join(b, index.shape, ones));
    } else {
      indexing.loop[d] = other < first ? other : other + block.rank;
      other++;
    }
  return indexing;
}

static Tensor take(Builder *b, Tensor base, Tensors indices, Negatives negatives) {
  Indexing from = resolve_indices(b, base, indices, negatives);
  Tensors inputs = {0};
  for (int d = 0; d < base.shape.rank; d++)
    if (is_given(from.index[d]))
      PUSH(b, inputs, from.index[d]);
  Loops loops = begin_map(b, from.space, base.dtype, inputs);
  Values counters = loop_indices(b, from.space.rank);
  Values at = {0};
  for (int d = 0, next = 0; d < base.shape.rank; d++)
    PUSH(b, at,
         is_given(from.index[d]) ? s_to_index(b, loops.in[next++]) : counters.at[from.loop[d]]);
  return end_map(b, &loops, t_extract(b, base, at));
}

static Tensor index_tensor(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  return take(b, x, arg_tensors(b, a, "indices"), WRAP_NEGATIVES);
}

static Tensor embedding(Builder *b, const Args *a) {
  Tensor weight = arg_ranked(b, a, "weight", 2, 2);
  Tensor indices = arg_tensor(b, a, "indices");
  return take(b, weight, TENSORS(indices), NO_NEGATIVES);
}

static Tensor index_select(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Tensor index = arg_ranked(b, a, "index", 0, 1);
  int dim = arg_dim(b, a, "dim", x.shape.rank);
  Tensors indices = {NEW(b, Tensor, dim + 1), dim + 1};
  indices.at[dim] = t_at_least_1d(b, index);
  Tensor selected = take(b, t_at_least_1d(b, x), indices, NO_NEGATIVES);
  return x.shape.rank ? selected : t_reshape(b, selected, x.shape);
}

static Tensor gather(Builder *b, const Args *a) {
  Tensor x = t_at_least_1d(b, arg_tensor(b, a, "self"));
  Tensor given = arg_tensor(b, a, "index");
  int dim = arg_dim(b, a, "dim", x.shape.rank);
  if (is_empty_shape(given.shape))
    return t_empty(b, given.shape, x.dtype);
  Tensor index = t_at_least_1d(b, given);
  if (index.shape.rank != x.shape.rank) {
    require(b, shape_count(b, index.shape), EQ, fixed(0),
            "`index` must have the dims of `self`, or be empty");
    return t_empty(b, given.shape, x.dtype);
  }
  for (int d = 0; d < x.shape.rank; d++)
    if (d != dim)
      require(b, index.shape.at[d], LE, x.shape.at[d], "`index` must fit in `self`, outside `dim`");
  index = checked_indices(b, index, x.shape.at[dim], NO_NEGATIVES);
  return t_reshape(b, t_take_along(b, x, dim, index), given.shape);
}

static const Lowering rows[] = {
    {"aten.index.Tensor aten.index.Tensor_hacked_twin aten._unsafe_index.Tensor",
     .lower = index_tensor},
    {"aten.embedding", .lower = embedding},
    {"aten.index_select", .lower = index_select},
    {"aten.gather", .lower = gather},
};

const Family indexing_family = {"indexing", .stages = TO_LINALG, ROWS(rows),
                                .takes_limited_dtypes = true};
