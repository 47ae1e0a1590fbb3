// The functions that formulas of several families call.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"given(x, otherwise)", "otherwise if x is None else x"},
    {"cast(x, dtype)", "x if dtype is None or known(x.dtype == dtype) else to.dtype(x, dtype)"},
    {"is_integral(x)", "not is_floating_point(x) and not is_complex(x)"},
    {"opmath(dtype)", "float32 if dtype in [float16, bfloat16] else dtype"},
    {"constant(number, like)", "scalar_tensor(number, like.dtype)"},
    {"zero_where(mask, x)", "where(mask, constant(0, x), x)"},
    {"conjugate(x)", "complex(real(x), -imag(x)) if is_complex(x) else x"},
    {"affine(x, weight, bias)",
     "scaled = x if weight is None else x * weight; scaled if bias is None else scaled + bias"},

    // Lists.
    {"position(items, x)", "[i for i in range(len(items)) if items[i] == x][0]"},
    {"replaced(items, i, x)", "[*items[:i], x, *items[i + 1:]]"},
    {"for_each_dim(sizes, count)", "sizes * count if len(sizes) == 1 else sizes"},

    // Dims and sizes.
    {"from_end(i, size)", "i if known(i >= 0) else i + size * int(i < 0)"},
    {"count_over(x, dims)", "product([x.shape[d] for d in dims])"},
    {"dims_except(x, dims)", "[d for d in range(x.ndim) if d not in dims]"},
    {"permuted(x, order)", "x if order == range(x.ndim) else permute(x, order)"},
    {"raveled(x)", "x if x.ndim == 1 else flatten(x)"},
    {"with_trailing_ones(x, count)",
     "x if count <= 0 else with_trailing_ones(unsqueeze(x, x.ndim), count - 1)"},
    {"with_rank(x, rank)", "x if x.ndim >= rank else with_rank(unsqueeze(x, 0), rank)"},
    // A tensor of the shape to which they all broadcast, whose elements are not needed.
    {"common_form(tensors)",
     "half = len(tensors) // 2;"
     "common_form(tensors[:half]) & common_form(tensors[half:]) if half else"
     "  expand(ones([], bool), tensors[0].shape)"},
    {"broadcasted(tensors)",
     "sizes = common_form(tensors).shape;"
     "[x if known(x.shape == sizes) else expand(x, sizes) for x in tensors]"},
    // Lines a vector up with dim 1 of `x`.
    {"per_channel(vector, x)",
     "None if vector is None else with_trailing_ones(raveled(vector), x.ndim - 2)"},
    // Unlike `sum`, it takes no dims to mean none.
    {"sum_over(x, dims, keepdim)", "sum(x, dims, keepdim, x.dtype) if dims else x"},

    // A loss's `reduction` is 0 for none, 1 for the mean and 2 for the sum.
    {"reduced(loss, reduction)",
     "assert reduction in [0, 1, 2], '`reduction` must be 0, 1 or 2';"
     "loss if reduction == 0 else mean(loss) if reduction == 1 else sum(loss)"},
    {"spread(gradient, x, reduction)", "gradient / numel(x) if reduction == 1 else gradient"},
};
// clang-format on

const DecompositionTable shared_definitions = {DEFINITIONS(definitions)};
