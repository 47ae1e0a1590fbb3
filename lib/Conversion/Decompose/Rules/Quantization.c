// Quantising and dequantising, with one scale, or one for each channel or group.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"along(vector, x, axis)",
     "None if vector is None else"
     "  with_trailing_ones(raveled(vector), x.ndim - 1 - wrap(axis, x.ndim))"},
    {"in_groups(x, size)", "unflatten(x, 1, [-1, sym_min(size, x.shape[1])])"},
    {"per_group(x, rows)", "None if x is None else reshape(x, [rows, -1, 1])"},
    {"codes(x, scale, zero_point)", "round(x * (1 / scale)) + zero_point"},
    {"decoded(x, scale, zero_point)",
     "x = cast(x, float32); (x if zero_point is None else x - zero_point) * scale"},
    // Gives the values, and where the codes were in range.
    {"faked(x, scale, zero_point, least, most)",
     "exact = codes(x, scale, zero_point);"
     "(clamp(exact, least, most) - zero_point) * scale, (exact >= least) & (exact <= most)"},
};

static const Decomposition rows[] = {
    {"aten.fake_quantize_per_tensor_affine_cachemask",
     "faked(self, scalar_tensor(scale), zero_point, quant_min, quant_max)", WIDENED},
    {"aten.fake_quantize_per_tensor_affine",
     "fake_quantize_per_tensor_affine_cachemask(self, scale, zero_point, quant_min, quant_max)[0]"},
    {"aten.fake_quantize_per_tensor_affine.tensor_qparams",
     "faked(self, reshape(scale, []), reshape(zero_point, []), quant_min, quant_max)[0]", WIDENED},
    {"aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams",
     "values, mask = faked(self, reshape(scale, []), reshape(zero_point, []), quant_min,"
     "  quant_max);"
     "is_off = reshape(fake_quant_enabled, []) == 0;"
     "where(is_off, self, values), mask | is_off",
     WIDENED},
    // A float zero point is added before rounding.
    {"aten.fake_quantize_per_channel_affine_cachemask",
     "NotImplemented if is_floating_point(zero_point) else"
     "  faked(self, along(scale, self, axis), along(zero_point, self, axis), quant_min,"
     "  quant_max)",
     WIDENED},
    {"aten.fake_quantize_per_channel_affine",
     "fake_quantize_per_channel_affine_cachemask(self, scale, zero_point, axis, quant_min,"
     "  quant_max)[0]"},

    {"quantized_decomposed.quantize_per_tensor",
     "clamp(codes(input, scale, zero_point), quant_min, quant_max)", WIDENED},
    {"quantized_decomposed.quantize_per_channel",
     "clamp(codes(widen(input), along(scales, input, axis), along(zero_points, input, axis)),"
     "  quant_min, quant_max)"},
    {"quantized_decomposed.quantize_per_channel_group",
     "rows = input.shape[0];"
     "x = in_groups(input, group_size) * (1 / per_group(scales, rows));"
     "flatten(clamp(round(x + per_group(zero_points, rows)), quant_min, quant_max), 1)"},
    {"quantized_decomposed.dequantize_per_tensor", "decoded(input, scale, zero_point)"},
    {"quantized_decomposed.dequantize_per_channel",
     "decoded(input, along(scales, input, axis), along(zero_points, input, axis))"},
    {"quantized_decomposed.dequantize_per_channel_group",
     "rows = input.shape[0];"
     "flatten(decoded(in_groups(input, group_size), per_group(scales, rows),"
     "  per_group(zero_points, rows)), 1)"},
};
// clang-format on

const DecompositionTable quantization_decompositions = {DECOMPOSITIONS("quantising", rows),
                                                        DEFINITIONS(definitions)};
