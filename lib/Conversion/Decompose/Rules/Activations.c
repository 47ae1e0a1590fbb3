// Activation functions and their gradients.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"random_slopes(x, lower, upper, generator)",
     "where(x <= 0, uniform(x, lower * 1., upper * 1., generator=generator), constant(1, x))"},
    {"gelu_slope(x)",
     "(erf(x * 0.5 ** 0.5) + 1) * 0.5 + x * exp(x * x * -0.5) * (0.5 / pi) ** 0.5"},
    {"tanh_gelu_slope(x)",
     "beta = (2 / pi) ** 0.5; squared = x * x; gate = tanh((x + squared * x * 0.044715) * beta);"
     "(gate + 1) * 0.5 + x * 0.5 * (1 - gate * gate) * ((squared * (3 * 0.044715) + 1) * beta)"},
};

static const Decomposition rows[] = {
    {"aten.relu6", "clamp(self, 0, 6)"},
    {"aten.hardtanh", "clamp(self, min_val, max_val)"},
    {"aten.hardsigmoid", "relu6(self + 3) / 6", WIDENED},
    {"aten.hardswish", "self * hardsigmoid(self)", WIDENED},
    {"aten.hardshrink", "zero_where(abs(self) <= lambd, self)", AS_GIVEN, FLOATS},
    {"aten.softshrink",
     "assert lambd >= 0, '`lambd` must not be negative';"
     "zero_where(abs(self) <= lambd, where(self > 0, self - lambd, self + lambd))",
     WIDENED, FLOATS},
    {"aten.threshold", "masked_fill(self, widen(self) <= threshold, value)"},
    {"aten.leaky_relu", "where(self > 0, self, self * negative_slope)", WIDENED},
    {"aten.prelu",
     "assert weight.ndim <= 1 and weight.dtype == self.dtype,"
     "  'the weight must be a vector of the same dtype';"
     "count = numel(weight);"
     "assert count == 1 or self.ndim > 1 and count == self.shape[1],"
     "  'there must be one weight, or one for each channel';"
     "slope = reshape(weight, []) if self.ndim < 2 or known(count == 1) else"
     "  per_channel(weight, self);"
     "where(self > 0, self, slope * self)",
     AS_GIVEN, FLOATS},
    {"aten.elu", "where(self < 0, expm1(self * input_scale) * alpha, self) * scale", WIDENED},
    {"aten.selu", "elu(self, 1.6732632423543772, 1.0507009873554805)"},
    {"aten.celu", "elu(self, alpha, 1, 1 / alpha)"},
    {"aten.silu", "self * sigmoid(self)", WIDENED},
    {"aten.mish", "self * tanh(log1p(exp(self)))", WIDENED},
    {"aten.softplus", "x = self * beta; where(x > threshold, self, log1p(exp(x)) / beta)", WIDENED},
    {"aten.log_sigmoid", "clamp_max(self, 0) - log1p(exp(-abs(self)))", WIDENED},
    // The second result is the CPU kernel's, which no formula here reads.
    {"aten.log_sigmoid_forward", "log_sigmoid(self), exp(-abs(self))", WIDENED, FLOATS},
    {"aten.glu",
     "size = self.shape[dim];"
     "assert size % 2 == 0, 'the dim must be even';"
     "half = size // 2;"
     "narrow(self, dim, 0, half) * sigmoid(narrow(self, dim, half, half))",
     WIDENED, FLOATS},
    // As values cannot change, only the functional op gives its noise.
    {"aten.rrelu aten.rrelu_with_noise",
     "rrelu_with_noise_functional(self, self, lower, upper, training, generator)[0]"},
    {"aten.rrelu_with_noise_functional",
     "assert lower <= upper, '`lower` must be at most `upper`';"
     "slopes = random_slopes(self, lower, upper, generator) if training else noise;"
     "self * slopes if training else leaky_relu(self, (lower + upper) / 2), slopes",
     AS_GIVEN, FLOATS},

    {"aten.threshold_backward",
     "dtype = result_type(grad_output, self);"
     "zero_where(cast(self, dtype) <= threshold, cast(grad_output, dtype))",
     AS_GIVEN, REALS},
    {"aten.hardtanh_backward",
     "zero_where((self <= min_val) | (self >= max_val), grad_output)", COMMON, FLOATS},
    {"aten.leaky_relu_backward",
     "assert not self_is_result or negative_slope >= 0,"
     "  'a negative slope hides the sign of the input';"
     "where(self > 0, grad_output, grad_output * negative_slope)",
     COMMON, FLOATS},
    {"aten.rrelu_with_noise_backward",
     "grad_output * noise if training else"
     "  leaky_relu_backward(grad_output, self, (lower + upper) / 2, self_is_result)"},
    {"aten.elu_backward",
     "x = self_or_result; floor = alpha * scale;"
     "slope = x + floor if is_result else exp(x * input_scale) * floor;"
     "where(x <= 0, grad_output * input_scale * slope, grad_output * scale)",
     COMMON, FLOATS},
    {"aten.gelu_backward",
     "assert approximate in ['none', 'tanh'], '`approximate` must be none or tanh';"
     "grad_output * (tanh_gelu_slope(self) if approximate == 'tanh' else gelu_slope(self))",
     COMMON, FLOATS},
    {"aten.softplus_backward",
     "x = self * beta; where(x > threshold, grad_output, grad_output * sigmoid(x))",
     COMMON, FLOATS},
    {"aten.log_sigmoid_backward", "grad_output * sigmoid(-self)", COMMON, FLOATS},
    {"aten.sigmoid_backward", "grad_output * conjugate(output * (1 - output))", COMMON, INEXACT},
    {"aten.tanh_backward", "grad_output * conjugate(1 - output * output)", COMMON, INEXACT},
};
// clang-format on

const DecompositionTable activation_decompositions = {DECOMPOSITIONS("activations", rows),
                                                      DEFINITIONS(definitions)};
