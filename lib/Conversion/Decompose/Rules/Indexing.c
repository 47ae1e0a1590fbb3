// Ops that read or write at the positions that a tensor holds.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"indexed_dims(indices)",
     "dims = [d for d in range(len(indices)) if indices[d] is not None];"
     "NotImplemented if [d for d in dims if indices[d].dtype in [bool, uint8]] else dims"},
    // Gives an order of the dims, and a tensor for each of the first so many. PyTorch leaves
    // neighbouring indexed dims in their place, and moves scattered ones to the front.
    {"without_gaps(x, indices)",
     "dims = indexed_dims(indices); tensors = [indices[d] for d in dims];"
     "rank = common_form(tensors).ndim; are_neighbours = dims[-1] - dims[0] < len(dims);"
     "skipped = dims[0] if are_neighbours else 0;"
     "range(x.ndim) if are_neighbours else dims + dims_except(x, dims),"
     "  [with_trailing_ones(arange(x.shape[d]), skipped - 1 - d + rank)"
     "  for d in range(skipped)] + tensors"},
    {"coordinate(at, sizes, dim)",
     "at // sym_max(product(sizes[dim + 1:]), 1) % sym_max(sizes[dim], 1)"},
    {"unpooled(x, indices, sizes)",
     "first = x.ndim - len(sizes);"
     "assert first in [1, 2], 'the input must have channels, and may have a batch';"
     "assert indices.shape == x.shape, 'each element needs an index';"
     "planes = zeros([*x.shape[:first], product(sizes)], x.dtype);"
     "unflatten(scatter(planes, first, flatten(indices, first), flatten(x, first)), first, sizes)"},
};

static const Decomposition rows[] = {
    {"aten.index.Tensor aten._unsafe_index.Tensor",
     "order, tensors = without_gaps(self, indices);"
     "index.Tensor_hacked_twin(permuted(self, order), tensors)"},
    {"aten.index_put aten._index_put_impl aten._unsafe_index_put "
     "aten._unsafe_index_put.hacked_twin",
     "order, tensors = without_gaps(self, indices);"
     "x = index_put.hacked_twin(permuted(self, order), tensors, values, accumulate);"
     "permuted(x, [position(order, d) for d in range(x.ndim)])"},
    {"aten.scatter.value", "scatter(self, dim, index, full(index.shape, value, self.dtype))"},
    {"aten.masked_scatter",
     "x, chosen = broadcasted([self, mask]);"
     "places = clamp_min(cumsum(cast(raveled(chosen), int64), 0) - 1, 0);"
     "where(chosen,"
     "  reshape(index_select(constant_pad_nd(raveled(source), [0, 1]), 0, places), x.shape), x)"},
    // A mark where each run ends, summed, numbers the runs.
    {"aten.repeat_interleave.Tensor",
     "count = Int(sum(repeats)) if output_size is None else output_size;"
     "ends = cumsum(repeats, 0);"
     "marks = scatter_add(zeros([count + 1], int64), 0, ends, ones(ends.shape, int64));"
     "cumsum(narrow(marks, 0, 0, count), 0)"},
    // The zeros all go to place 0, which is then dropped.
    {"aten.nonzero",
     "flags = cast(raveled(self) != 0, int64); count = numel(self);"
     "at = scatter_add(zeros([count + 1], int64), 0, cumsum(flags, 0) * flags, arange(count));"
     "at = narrow(at, 0, 1, Int(sum(flags)));"
     "stack([coordinate(at, self.shape, d) for d in range(self.ndim)], 1)"},
    {"aten.nonzero_numpy",
     "found = nonzero(with_rank(self, 1)); [select(found, 1, d) for d in range(found.shape[1])]"},
    {"aten.one_hot",
     "assert self.dtype == int64, 'the classes must be int64';"
     "count = Int(max(self)) + 1 if known(num_classes == -1) else num_classes;"
     "assert (self >= 0) & (self < count), 'each class must be from 0 to `num_classes` - 1';"
     "cast(unsqueeze(self, -1) == arange(count), int64)"},
    {"aten.max_unpool2d", "unpooled(self, indices, for_each_dim(output_size, 2))"},
    {"aten.max_unpool3d", "unpooled(self, indices, for_each_dim(output_size, 3))"},
    {"aten.embedding_bag aten._embedding_bag",
     "embedding_bag.padding_idx(weight, indices, offsets, scale_grad_by_freq, mode, sparse,"
     "  per_sample_weights, include_last_offset,"
     "  None if given(padding_idx, -1) < 0 else padding_idx)"},
    {"aten.embedding_bag.padding_idx",
     "keep_whole(); count = weight.shape[0];"
     "assert padding_idx is None or padding_idx >= -count and padding_idx < count,"
     "  '`padding_idx` must name a row';"
     "_embedding_bag_forward_only(weight, indices, offsets, scale_grad_by_freq, mode, sparse,"
     "  per_sample_weights, include_last_offset,"
     "  -1 if padding_idx is None else padding_idx % count)"},
};
// clang-format on

const DecompositionTable indexing_decompositions = {DECOMPOSITIONS("indexing", rows),
                                                    DEFINITIONS(definitions)};
