// Softmax, the norm layers and attention.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"shifted(x, dim)", "x - amax(x, [dim], True)"},
    {"shares(weights, dim)", "weights / sum(weights, [dim], True)"},
    {"softmax_input(x, dtype, half_to_float)", "widen(cast(x, None if half_to_float else dtype))"},
    // Gives the standardised tensor, the mean and the inverse deviation.
    {"standardized(x, dims, eps)",
     "centre = mean(x, dims, True); centred = x - centre;"
     "scale = rsqrt(mean(centred * centred, dims, True) + eps);"
     "centred * scale, centre, scale"},
    {"trailing_dims(x, shape)", "range(x.ndim - len(shape), x.ndim)"},
    {"channel_affine(x, weight, bias)", "affine(x, per_channel(weight, x), per_channel(bias, x))"},
    {"by_batch(x, weight, bias, eps)",
     "y, centre, scale = standardized(x, dims_except(x, [1]), eps);"
     "channel_affine(y, weight, bias), raveled(centre), raveled(scale)"},
    {"by_running(x, weight, bias, centre, variance, eps)",
     "scale = affine(rsqrt(variance + eps), weight, None);"
     "nothing = zeros([0], x.dtype);"
     "channel_affine(x - per_channel(centre, x), scale, bias), nothing, nothing"},
    {"by_group(x, groups, weight, bias, eps)",
     "split = unflatten(x, 1, [groups, x.shape[1] // groups]);"
     "y, centre, scale = standardized(split, range(2, split.ndim), eps);"
     "channel_affine(flatten(y, 1, 2), weight, bias), flatten(centre, 1), flatten(scale, 1)"},
    {"unit_vectors(x, dim, eps)", "x / clamp_min(linalg_vector_norm(x, 2, [dim], True), eps)"},
    {"for_each_query(x, query, enable_gqa)",
     "x if not enable_gqa or known(x.shape[-3] == query.shape[-3]) else"
     "  repeat_interleave(x, query.shape[-3] // x.shape[-3], -3)"},
    {"masked(scores, mask)",
     "scores if mask is None else masked_fill(scores, ~mask, -inf) if mask.dtype == bool else"
     "  scores + mask"},
};

static const Decomposition rows[] = {
    {"aten.softmax.int aten._softmax",
     "shares(exp(shifted(softmax_input(self, dtype, half_to_float), dim)), dim)"},
    {"aten.log_softmax.int aten._log_softmax",
     "x = shifted(softmax_input(self, dtype, half_to_float), dim);"
     "x - log(sum(exp(x), [dim], True))"},
    {"aten._safe_softmax",
     "x = cast(self, dtype); zero_where(amax(x, [dim], True) == -inf, softmax(x, dim))"},
    {"aten._softmax_backward_data",
     "y = widen(output); scaled = widen(grad_output) * y;"
     "cast(scaled - y * sum(scaled, [dim], True), input_dtype)",
     AS_GIVEN, FLOATS},
    {"aten._log_softmax_backward_data",
     "gradient = widen(grad_output);"
     "cast(gradient - exp(widen(output)) * sum(gradient, [dim], True), input_dtype)",
     AS_GIVEN, FLOATS},

    {"aten.layer_norm", "native_layer_norm(input, normalized_shape, weight, bias, eps)[0]"},
    {"aten.native_layer_norm",
     "y, centre, scale = standardized(input, trailing_dims(input, normalized_shape), eps);"
     "affine(y, weight, bias), centre, scale",
     WIDENED},
    {"aten.rms_norm",
     "power = mean(input * input, trailing_dims(input, normalized_shape), True);"
     "epsilon = given(eps, 2. ** (-52 if input.dtype == float64 else -23));"
     "affine(input * rsqrt(power + epsilon), weight, None)",
     WIDENED},
    {"aten.group_norm", "by_group(input, num_groups, weight, bias, eps)[0]", WIDENED},
    {"aten.native_group_norm", "by_group(input, group, weight, bias, eps)", WIDENED},
    {"aten.batch_norm",
     "native_batch_norm(input, weight, bias, running_mean, running_var, training, momentum,"
     "  eps)[0]"},
    {"aten.native_batch_norm aten._native_batch_norm_legit.no_stats "
     "aten._native_batch_norm_legit_no_training",
     "by_batch(input, weight, bias, eps) if training else"
     "  by_running(input, weight, bias, running_mean, running_var, eps)",
     WIDENED},
    // Values cannot change, so the running statistics stay as they are.
    {"aten.instance_norm",
     "assert input.ndim > 2, 'the input must have a batch, channels and positions';"
     "channel_affine(standardized(input, range(2, input.ndim), eps)[0], weight, bias)"
     "  if use_input_stats else"
     "  batch_norm(input, weight, bias, running_mean, running_var, False, momentum, eps, False)",
     WIDENED, FLOATS},
    {"aten._weight_norm_interface",
     "x = widen(v);"
     "norms = sqrt(sum_over(x * x, dims_except(x, [wrap(dim, x.ndim)]), True));"
     "norms = reshape(norms, g.shape) if g.ndim == x.ndim else norms;"
     "cast(x * (reshape(widen(g), norms.shape) / norms), v.dtype), reshape(norms, g.shape)",
     AS_GIVEN, FLOATS},
    {"aten.cosine_similarity",
     "assert eps >= 0, '`eps` must not be negative';"
     "x, y = broadcasted([x1, x2]);"
     "sum(unit_vectors(x, dim, eps) * unit_vectors(y, dim, eps), [dim])",
     COMMON, FLOATS},

    {"aten.scaled_dot_product_attention",
     "scores = query @ transpose(for_each_query(key, query, enable_gqa), -1, -2);"
     "scores = scores / query.shape[-1] ** 0.5 if scale is None else scores * scale;"
     "order = unsqueeze(arange(query.shape[-2]), 1) >= arange(key.shape[-2]) if is_causal else"
     "  None;"
     "weights = _safe_softmax(masked(masked(scores, order), attn_mask), -1);"
     "dropout(weights, dropout_p, True) @ for_each_query(value, query, enable_gqa)",
     WIDENED},
    // ONNX Runtime's. The input has its heads in dim 1, or else side by side in its last dim. One
    // position alone is that of the first token.
    {"onnx.rotary_embedding",
     "assert scale == 1, '`scale` must be 1';"
     "half = rotary_embedding_dim // 2 or cos_cache.shape[1];"
     "x = input if input.ndim == 4 else"
     "  unflatten(input, 2, [num_heads, -1] if num_heads else [-1, 2 * half]);"
     "heads = 1 if input.ndim == 4 else 2;"
     "at = position_ids if position_ids.ndim == 2 else"
     "  with_rank(position_ids + arange(x.shape[3 - heads]), 2);"
     "cosine, sine = [unsqueeze(embedding(narrow(cache, 1, 0, half), at), heads)"
     "  for cache in [cos_cache, sin_cache]];"
     "pairs = unflatten(narrow(x, 3, 0, 2 * half), 3, [half, 2] if interleaved else [2, half]);"
     "dim = 4 if interleaved else 3; first = select(pairs, dim, 0);"
     "second = select(pairs, dim, 1);"
     "y = flatten(stack([first * cosine - second * sine, second * cosine + first * sine], dim), 3);"
     "y = y if known(x.shape[3] == 2 * half) else cat([y, slice(x, 3, 2 * half)], 3);"
     "y if input.ndim == 4 else flatten(y, 2)",
     WIDENED, FLOATS},
};
// clang-format on

const DecompositionTable normalization_decompositions = {DECOMPOSITIONS("softmax and norms", rows),
                                                         DEFINITIONS(definitions)};
