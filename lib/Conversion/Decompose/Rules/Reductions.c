// Reductions, statistics, vector and matrix norms, and orderings.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    // The last dim goes first, so that the others keep their numbers.
    {"greatest(x, dims, keepdim)",
     "greatest(max(x, dims[-1], keepdim)[0], dims[:-1], keepdim) if dims else x"},
    {"least(x, dims, keepdim)",
     "least(min(x, dims[-1], keepdim)[0], dims[:-1], keepdim) if dims else x"},
    {"product_over(x, dims)",
     "product_over(prod(x, dims[-1], dtype=x.dtype), dims[:-1]) if dims else x"},
    {"without_dims(x, dims)", "without_dims(squeeze(x, dims[-1]), dims[:-1]) if dims else x"},
    {"position_in_all(x, at, keepdim)", "with_rank(at, x.ndim) if keepdim else at"},
    {"squared_size(x)", "square(real(x)) + square(imag(x)) if is_complex(x) else x * x"},
    {"variance(x, dim, correction, keepdim)",
     "dims = reduced_dims(x, dim);"
     "free = count_over(x, dims) - given(correction, 1);"
     "squares = sum_over(squared_size(x - mean(x, dims, True)), dims, keepdim);"
     "squares / (free if known(free > 0) else clamp_min(constant(free, squares), 0))"},
    {"vector_norm(x, order, dims, keepdim)",
     "sqrt(sum_over(squared_size(x), dims, keepdim)) if order == 2 else"
     "  norm_of_sizes(abs(x), order, dims, keepdim)"},
    {"norm_of_sizes(x, order, dims, keepdim)",
     "greatest(x, dims, keepdim) if order == inf else"
     "  least(x, dims, keepdim) if order == -inf else"
     "  sum_over(cast(x != 0, x.dtype), dims, keepdim) if order == 0 else"
     "  sum_over(x, dims, keepdim) if order == 1 else"
     "  sum_over(x ** order, dims, keepdim) ** (1 / order)"},
    {"singular_values(x, dims)",
     "keep_whole(); order = dims_except(x, dims) + dims;"
     "values = _linalg_svd(permute(x, order), compute_uv=False)[1];"
     "permute(unsqueeze(values, -1), [position(order, d) for d in range(x.ndim)])"},
    // The greatest or least of the rows' sums, of the columns' sums, or of the singular values.
    {"matrix_norm(x, order, dims, keepdim)",
     "assert order in [1, -1, 2, -2, inf, -inf], 'a matrix has no norm of this order';"
     "sizes = singular_values(x, dims) if order in [2, -2] else"
     "  sum(abs(x), dims[:1], True) if order in [1, -1] else sum(abs(x), dims[1:], True);"
     "both = reduced_dims(x, dims);"
     "sum(sizes, both, keepdim) if order > 0 and known(count_over(sizes, both) == 0) else"
     "  amax(sizes, both, keepdim) if order > 0 else amin(sizes, both, keepdim)"},
};

static const Decomposition rows[] = {
    {"aten.amax",
     "greatest(self, reduced_dims(self, dim), keepdim) if dim or keepdim else max(self)"},
    {"aten.amin", "least(self, reduced_dims(self, dim), keepdim) if dim or keepdim else min(self)"},
    {"aten.aminmax",
     "dims = [] if dim is None else [dim]; amin(self, dims, keepdim), amax(self, dims, keepdim)"},
    {"aten.argmax",
     "position_in_all(self, max(raveled(self), 0)[1], keepdim)"
     "  if dim is None or self.ndim == 0 else max(self, dim, keepdim)[1]"},
    {"aten.argmin",
     "position_in_all(self, min(raveled(self), 0)[1], keepdim)"
     "  if dim is None or self.ndim == 0 else min(self, dim, keepdim)[1]"},
    {"aten.count_nonzero aten.count_nonzero.dim_IntList",
     "sum_over(cast(self != 0, int64), reduced_dims(self, dim), False)"},
    {"aten.trace", "assert self.ndim == 2, 'it needs a matrix'; sum(diagonal(self))"},
    // For these, no dims mean none.
    {"prims.sum", "sum_over(cast(inp, output_dtype), given(dims, range(inp.ndim)), False)"},
    {"prims.prod",
     "product_over(cast(inp, output_dtype), [] if dims == [] else reduced_dims(inp, dims))"},
    {"prims.var", "var(cast(inp, output_dtype), dims, correction=correction)"},

    {"aten.mean aten.mean.dim",
     "x = cast(self, dtype); dims = reduced_dims(x, dim);"
     "cast(sum_over(widen(x), dims, given(keepdim, False)) / count_over(x, dims), x.dtype)"},
    {"aten.var.correction", "variance(self, dim, correction, keepdim)", WIDENED},
    {"aten.var aten.var.dim",
     "var(self, dim, correction=int(unbiased), keepdim=given(keepdim, False))"},
    {"aten.std.correction",
     "sqrt(var(self, dim, correction=correction, keepdim=keepdim))", WIDENED},
    {"aten.std aten.std.dim",
     "std(self, dim, correction=int(unbiased), keepdim=given(keepdim, False))"},
    {"aten.var_mean.correction",
     "var(self, dim, correction=correction, keepdim=keepdim), mean(self, dim, keepdim)"},
    {"aten.var_mean aten.var_mean.dim",
     "var_mean(self, dim, correction=int(unbiased), keepdim=given(keepdim, False))"},
    {"aten.std_mean.correction",
     "std(self, dim, correction=correction, keepdim=keepdim), mean(self, dim, keepdim)"},
    {"aten.logsumexp",
     "dims = NotImplemented if is_complex(self) else reduced_dims(self, dim);"
     "peak = amax(self, dims, True); peak = zero_where(isinf(peak), peak);"
     "y = log(sum_over(exp(self - peak), dims, True)) + peak;"
     "y if keepdim else without_dims(y, dims)",
     COMMON_FLOAT},

    {"aten.linalg_vector_norm",
     "vector_norm(widen(cast(self, dtype)), ord, reduced_dims(self, dim), keepdim)"},
    {"aten.norm.Scalar aten.norm.ScalarOpt_dim aten.norm.ScalarOpt_dtype "
     "aten.norm.ScalarOpt_dim_dtype",
     "linalg_vector_norm(self, given(p, 2), dim, given(keepdim, False), dtype)"},
    {"aten.dist", "linalg_vector_norm(self - other, p)", COMMON},
    {"aten.frobenius_norm.dim",
     "assert len(dim) <= 2, 'it takes at most 2 dims'; linalg_vector_norm(self, 2, dim, keepdim)"},
    {"aten.linalg_norm",
     "dims = given(dim, range(self.ndim));"
     "assert len(dims) in [1, 2] or dim is None and ord is None, 'it takes 1 or 2 dims';"
     "linalg_vector_norm(self, given(ord, 2), dim, keepdim, dtype)"
     "  if ord is None or len(dims) == 1 else"
     "  matrix_norm(cast(self, dtype), ord, [wrap(d, self.ndim) for d in dims], keepdim)",
     AS_GIVEN, INEXACT},
    {"aten.renorm",
     "assert self.ndim > 1 and p > 0 and maxnorm >= 0,"
     "  'it needs 2 dims or more, a positive `p`, and no negative `maxnorm`';"
     "norms = linalg_vector_norm(self, p, dims_except(self, [wrap(dim, self.ndim)]), True);"
     "self * where(norms > maxnorm, maxnorm / (norms + 1e-7), constant(1, norms))",
     WIDENED, INEXACT},
    // Elements that lie in no segment go to one more, which is then dropped.
    {"aten.segment_reduce",
     "keep_whole(); dim = wrap(axis, data.ndim); bounds = cast(given(offsets, lengths), int64);"
     "assert indices is None and bounds.ndim == dim + 1,"
     "  'it needs lengths or offsets up to `axis`';"
     "ends = cumsum(bounds, dim) if offsets is None else slice(bounds, dim, 1);"
     "starts = ends - bounds if offsets is None else slice(bounds, dim, 0, -1);"
     "count = ends.shape[dim]; size = data.shape[dim]; rest = data.ndim - dim - 1;"
     "assert (starts >= 0) & (starts <= ends) & (ends <= size), 'a segment must lie in the data';"
     "assert unsafe or offsets is not None or sum(bounds, [dim]) == size,"
     "  'the lengths must add up to the size of the dim';"
     "at = expand(arange(size), data.shape[:dim + 1]);"
     "owners = masked_fill(searchsorted(ends, at, right=True),"
     "  at < slice(starts, dim, 0, 1), count);"
     "kind = position(['max', 'min', 'prod', 'sum', 'mean'], reduce);"
     "y = full(replaced(data.shape, dim, count + 1), given(initial, [-inf, inf, 1, 0, 0][kind]),"
     "  data.dtype);"
     "y = narrow(scatter_reduce(y, dim, expand(with_trailing_ones(owners, rest), data.shape), data,"
     "  ['amax', 'amin', 'prod', 'sum', 'sum'][kind]), dim, 0, count);"
     "y / clamp_min(with_trailing_ones(ends - starts, rest), int(initial is not None))"
     "  if reduce == 'mean' else y",
     WIDENED, FLOATS},

    {"aten.argsort", "sort(self, dim, descending)[1]"},
    {"aten.topk",
     "values, indices = sort(self, dim, largest);"
     "narrow(values, dim, 0, k), narrow(indices, dim, 0, k)"},
    {"aten.bucketize.Tensor",
     "x = unsqueeze(self, -1); sum(~(x < boundaries if right else x <= boundaries), [-1])"},
};
// clang-format on

const DecompositionTable reduction_decompositions = {DECOMPOSITIONS("reductions", rows),
                                                     DEFINITIONS(definitions)};
