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
    // As many edges as it takes, over the range that is given, or else that of the points.
    {"bin_edges(x, count, low, high)",
     "keep_whole(); assert count > 0, 'there must be a bin'; assert is_floating_point(x),"
     "  'the points must be floats';"
     "has_points = not known(x.shape[0] == 0);"
     "low = cast(amin(x), float64) if low is None and has_points else"
     "  scalar_tensor(given(low, 0.), float64);"
     "high = cast(amax(x), float64) if high is None and has_points else"
     "  scalar_tensor(given(high, 1.), float64);"
     "assert isfinite(low) & isfinite(high) & (low <= high), 'the range must be finite, and rise';"
     "margin = cast(low == high, float64) / 2;"
     "linspace(Float(low - margin), Float(high + margin), count + 1, dtype=x.dtype)"},
    {"all_edges(x, counts, limits)",
     "assert x.ndim > 1 and len(counts) == x.shape[-1], 'each coordinate needs a number of bins';"
     "assert limits is None or len(limits) == 2 * len(counts), 'each coordinate needs two limits';"
     "[bin_edges(raveled(select(x, -1, d)), counts[d], None if limits is None else limits[2 * d],"
     "  None if limits is None else limits[2 * d + 1]) for d in range(len(counts))]"},
    // In row-major order, or -1 outside them all. The last bin includes its far edge.
    {"bin_of(x, edges)",
     "own = edges[-1]; point = raveled(select(x, -1, len(edges) - 1)); count = own.shape[0] - 1;"
     "assert own.ndim == 1 and count > 0, 'the edges must be a vector of two or more';"
     "assert own.dtype == x.dtype, 'the edges must have the dtype of the points';"
     "outer = bin_of(x, edges[:-1]) if len(edges) > 1 else zeros(point.shape, int64);"
     "inner = clamp_max(searchsorted(own, point, right=True), count) - 1;"
     "is_inside = (outer >= 0) & (point >= select(own, 0, 0)) & (point <= select(own, 0, count));"
     "where(is_inside, outer * count + inner, -1)"},
    {"bin_volumes(edges)",
     "own = edges[-1]; count = own.shape[0] - 1;"
     "widths = narrow(own, 0, 1, count) - narrow(own, 0, 0, count);"
     "unsqueeze(bin_volumes(edges[:-1]), -1) * widths if len(edges) > 1 else widths"},
    {"binned(x, edges, weight, density)",
     "keep_whole(); assert is_floating_point(x), 'the points must be floats';"
     "assert x.ndim > 1 and len(edges) == x.shape[-1], 'each coordinate needs its edges';"
     "at = bin_of(x, edges) + 1; sizes = [own.shape[0] - 1 for own in edges];"
     "assert weight is None or numel(weight) == at.shape[0], 'each point needs a weight';"
     "terms = ones(at.shape, float64) if weight is None else cast(raveled(weight), float64);"
     "sums = scatter_add(zeros([product(sizes) + 1], float64), 0, at, terms);"
     "sums = reshape(narrow(sums, 0, 1, product(sizes)), sizes);"
     "cast(sums / sum(sums) / bin_volumes(edges) if density else sums, x.dtype)"},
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
     "count = Int(max(self)) + 1 if num_classes == -1 else num_classes;"
     "assert (self >= 0) & (self < count), 'each class must be from 0 to `num_classes` - 1';"
     "cast(unsqueeze(self, -1) == arange(count), int64)"},
    {"aten.histogram.bins_tensor",
     "binned(unsqueeze(raveled(self), 1), [bins], weight, density), clone(bins)"},
    {"aten.histogram.bin_ct",
     "x = unsqueeze(raveled(self), 1); edges = all_edges(x, [bins], range);"
     "binned(x, edges, weight, density), edges[0]"},
    {"aten._histogramdd_bin_edges", "all_edges(self, bins, range)"},
    {"aten._histogramdd_from_bin_cts",
     "binned(self, all_edges(self, bins, range), weight, density)"},
    {"aten._histogramdd_from_bin_tensors", "binned(self, bins, weight, density)"},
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
