// NumPy's kind of function: rearranging, joining, splitting, picking and statistics.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"three_dims(x)", "x if x.ndim > 2 else unsqueeze(with_rank(x, 2), 2)"},
    {"cut(x, indices, dim)",
     "[slice(x, dim, [0, *indices][i], [*indices, None][i]) for i in range(len(indices) + 1)]"},
    {"cut_evenly(x, sections, indices, dim)",
     "assert sections is None or sections > 0 and x.shape[dim] % sections == 0,"
     "  'the number of sections must divide the dim';"
     "tensor_split(x, given(sections, indices), dim)"},
    {"head(x, dim)", "slice(x, dim, 0, -1)"},
    {"tail(x, dim)", "slice(x, dim, 1)"},
    {"differences(x, n, dim)",
     "differences(tail(x, dim) != head(x, dim) if x.dtype == bool else tail(x, dim) - head(x, dim),"
     "  n - 1, dim) if n else x"},
    {"trapezia(y, x, dx, dim)",
     "at = wrap(dim, y.ndim);"
     "points = None if x is None else"
     "  with_trailing_ones(x, y.ndim - 1 - at) if x.ndim == 1 else x;"
     "widths = dx if x is None else differences(with_rank(points, y.ndim), 1, at);"
     "(head(y, at) + tail(y, at)) * widths / 2"},
    {"without_nans(x)", "x if is_integral(x) else zero_where(isnan(x), x)"},
    {"powers(x, count)",
     "x = cast(x, int64) if is_integral(x) else x;"
     "factors = where(arange(count) == 0, constant(1, x), unsqueeze(x, -1));"
     "cumprod(factors, -1)"},
    // `rows` are sorted, and `ranks` are positions along them that may lie between elements.
    {"at_ranks(rows, ranks, method)",
     "assert method in ['linear', 'lower', 'higher', 'midpoint', 'nearest'],"
     "  'there is no such interpolation';"
     "low, high, near = [gather(rows, -1, cast(x, int64))"
     "  for x in [floor(ranks), ceil(ranks), round(ranks)]];"
     "low if method == 'lower' else high if method == 'higher' else"
     "  near if method == 'nearest' else"
     "  lerp(low, high, 0.5 if method == 'midpoint' else ranks - floor(ranks))"},
    {"quantiles(x, q, dim, keepdim, method, skips_nans)",
     "q = q if is_tensor(q) else constant(q, x); dims = reduced_dims(x, dim);"
     "assert q.ndim <= 1, '`q` must be a number or a vector';"
     "assert (q >= 0) & (q <= 1), '`q` must be from 0 to 1';"
     "rows = sort(raveled(x) if dim is None or x.ndim == 0 else movedim(x, dim, -1))[0];"
     "assert rows.shape[-1] > 0, 'there must be an element';"
     "last = rows.shape[-1] - 1; nans = sum(cast(isnan(rows), x.dtype), [-1], True);"
     "ranks = clamp_min(raveled(q) * (last - nans), 0) if skips_nans else"
     "  where(nans > 0, constant(last, x), raveled(q) * last);"
     "reshape(movedim(at_ranks(rows, ranks, method), -1, 0), q.shape +"
     "  [1 if d in dims else x.shape[d] for d in range(x.ndim) if keepdim or d not in dims])"},
    // A copy of `x` that has its dims at every other place, from `first`.
    {"interleaved(x, rank, first)",
     "sizes = with_rank(x, rank).shape;"
     "reshape(x, [sizes[d // 2] if d % 2 == first else 1 for d in range(2 * rank)])"},
};

static const Decomposition rows[] = {
    {"aten.mT", "transpose(self, -2, -1) if self.ndim else self"},
    {"aten.mH aten.adjoint", "conjugate(mT(self))"},
    {"aten.matrix_H", "assert self.ndim in [0, 2], 'it needs a matrix'; mH(self)"},
    {"aten.movedim.intlist",
     "moved = [wrap(d, self.ndim) for d in source];"
     "places = [wrap(d, self.ndim) for d in destination];"
     "assert len(moved) == len(places), 'each dim needs a destination';"
     "others = dims_except(self, moved); order = places + dims_except(self, places);"
     "permuted(self, [(moved + others)[position(order, d)] for d in range(self.ndim)])"},
    {"aten.atleast_3d", "three_dims(self)"},
    {"aten.atleast_1d.Sequence", "[with_rank(x, 1) for x in tensors]"},
    {"aten.atleast_2d.Sequence", "[with_rank(x, 2) for x in tensors]"},
    {"aten.atleast_3d.Sequence", "[three_dims(x) for x in tensors]"},
    {"aten.diagflat", "diag_embed(raveled(self), offset)"},
    {"aten.sum_to_size",
     "extra = self.ndim - len(size);"
     "dims = [d for d in range(self.ndim) if d < extra or known(size[d - extra] == 1)];"
     "reshape(sum(self, dims, True) if dims else self, size)"},

    {"aten.vstack aten.row_stack", "cat([with_rank(x, 2) for x in tensors])"},
    {"aten.dstack", "cat([three_dims(x) for x in tensors], 2)"},
    {"aten.block_diag",
     "blocks = [with_rank(x, 2) for x in tensors];"
     "assert not [x for x in blocks if x.ndim > 2], 'a block has at most 2 dims';"
     "widths = [x.shape[1] for x in blocks]; starts = offsets(widths);"
     "cat([constant_pad_nd(blocks[i], [starts[i], total(widths[i + 1:])])"
     "  for i in range(len(blocks))])"},
    {"aten.cartesian_prod",
     "assert not [x for x in tensors if x.ndim != 1], 'it needs vectors';"
     "tensors[0] if len(tensors) == 1 else stack([raveled(x) for x in meshgrid(tensors)], 1)"},
    {"aten.kron",
     "rank = sym_max(self.ndim, other.ndim);"
     "y = interleaved(self, rank, 0) * interleaved(other, rank, 1);"
     "reshape(y, [y.shape[2 * d] * y.shape[2 * d + 1] for d in range(rank)])"},
    {"aten.pad_sequence",
     "longest = sym_max(*[x.shape[0] for x in sequences]);"
     "before = int(padding_side == 'left');"
     "stack([constant_pad_nd(x, [0, 0] * (x.ndim - 1) +"
     "  [(longest - x.shape[0]) * side for side in [before, 1 - before]], padding_value)"
     "  for x in sequences], 0 if batch_first else 1)"},

    {"aten.tensor_split.indices", "cut(self, indices, dim)"},
    {"aten.tensor_split.tensor_indices_or_sections",
     "places = tensor_indices_or_sections;"
     "cut(self, [Int(select(places, 0, i)) for i in range(places.shape[0])], dim)"},
    {"aten.hsplit.int aten.hsplit.array",
     "cut_evenly(self, sections, indices, int(self.ndim > 1))"},
    {"aten.vsplit.int aten.vsplit.array",
     "assert self.ndim >= 2, 'it needs 2 dims'; cut_evenly(self, sections, indices, 0)"},
    {"aten.dsplit.int aten.dsplit.array", "cut_evenly(self, sections, indices, 2)"},

    {"aten.take", "index(raveled(self), [index])"},
    {"aten.take_along_dim",
     "x = raveled(self) if dim is None else self;"
     "at = raveled(indices) if dim is None else indices; along = wrap(given(dim, 0), x.ndim);"
     "sizes = common_form([zeros(replaced(y.shape, along, 1), bool) for y in [x, at]]).shape;"
     "at = where(at < 0, at + x.shape[along], at);"
     "sizes = replaced(sizes, along, -1); gather(expand(x, sizes), along, expand(at, sizes))"},
    {"aten.repeat_interleave.self_Tensor",
     "x = raveled(self) if dim is None else self; along = given(dim, 0);"
     "counts = expand(raveled(repeats), [x.shape[along]]);"
     "index_select(x, along, repeat_interleave(counts, output_size=output_size))"},
    {"aten._unsafe_masked_index",
     "places = [None if indices[d] is None else"
     "  clamp(indices[d], -self.shape[d], self.shape[d] - 1) for d in range(len(indices))];"
     "masked_fill(index(self, places), ~mask, fill)"},
    {"aten.select_backward",
     "select_scatter(zeros(input_sizes, grad_output.dtype), grad_output, dim, index)"},
    {"aten.slice_backward",
     "slice_scatter(zeros(input_sizes, grad_output.dtype), grad_output, dim, start, end, step)"},
    {"aten.diagonal_backward",
     "diagonal_scatter(zeros(input_sizes, grad_output.dtype), grad_output, offset, dim1, dim2)"},

    {"aten.diff",
     "assert n >= 0, '`n` must not be negative';"
     "differences(cat([x for x in [prepend, self, append] if x is not None], dim), n, dim)"
     "  if n else self"},
    {"aten.trapezoid.x aten.trapezoid.dx", "sum(trapezia(y, x, dx, dim), [dim])"},
    {"aten.cumulative_trapezoid.x aten.cumulative_trapezoid.dx",
     "cumsum(trapezia(y, x, dx, dim), dim)"},
    {"aten.linalg_vander", "powers(x, x.shape[-1] if N is None else N)"},
    {"aten.vander",
     "assert x.ndim == 1, 'it needs a vector'; y = powers(x, given(N, x.shape[0]));"
     "y if increasing else flip(y, [1])"},
    {"aten.nansum", "sum(without_nans(self), dim, keepdim, dtype=dtype)"},
    {"aten.nanmean",
     "nansum(self, dim, keepdim, dtype=dtype) / sum(~isnan(self), dim, keepdim)",
     AS_GIVEN, INEXACT},
    {"aten.quantile aten.quantile.scalar",
     "quantiles(self, q, dim, keepdim, interpolation, False)", AS_GIVEN, FLOATS},
    {"aten.nanquantile aten.nanquantile.scalar",
     "quantiles(self, q, dim, keepdim, interpolation, True)", AS_GIVEN, FLOATS},
    {"aten.cov",
     "assert self.ndim <= 2, 'it takes at most 2 dims'; x = with_rank(self, 2);"
     "weights = affine(affine(ones([x.shape[1]], x.dtype), fweights, None), aweights, None);"
     "mass = sum(weights); x = x - sum(x * weights, [1], True) / mass;"
     "lost = correction if aweights is None else sum(weights * aweights) * correction / mass;"
     "y = x @ conjugate(t(x * weights)) / clamp_min(real(mass - lost), 0);"
     "reshape(y, []) if known(x.shape[0] == 1) else y",
     COMMON_FLOAT},
    {"aten.corrcoef",
     "y = cov(self); spread = sqrt(diagonal(with_rank(y, 2)));"
     "reshape(clamp(y / unsqueeze(spread, 1) / spread, -1, 1), y.shape)",
     COMMON_FLOAT, FLOATS},
};
// clang-format on

const DecompositionTable array_composites = {DECOMPOSITIONS("arrays", rows),
                                             DEFINITIONS(definitions)};
