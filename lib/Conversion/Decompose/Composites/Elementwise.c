// Pointwise functions, their gradients, and tensors that are made from numbers or at random.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    // A number among the operands becomes a tensor of their common dtype.
    {"as_tensor(x, other)", "x if is_tensor(x) else scalar_tensor(x, result_type(x, other))"},
    {"as_number(x)", "item(x) if is_tensor(x) else x"},
    {"float_type(x, y)",
     "dtype = result_type(x, y); float32 if is_integral(zeros([], dtype)) else dtype"},
    {"unit_noise(x, generator)", "uniform(widen(x), generator=generator)"},
};

static const Decomposition rows[] = {
    {"aten.sinc",
     "x = self * pi; where(self == 0, constant(1, self), sin(x) / x)", COMMON_FLOAT},
    {"aten.special_entr",
     "masked_fill(zero_where(self == 0, -self * log(self)), self < 0, -inf)", COMMON_FLOAT, FLOATS},
    {"aten.special_ndtr", "(erf(self * 0.5 ** 0.5) + 1) * 0.5", COMMON_FLOAT, FLOATS},
    {"aten.special_log_ndtr",
     "t = self * 0.5 ** 0.5;"
     "where(self < -1, log(special_erfcx(-t) / 2) - t * t, log1p(erfc(t) / -2))",
     COMMON_FLOAT, FLOATS},
    {"aten.xlogy.Scalar_Self aten.xlogy.Scalar_Other",
     "xlogy(as_tensor(self, other), as_tensor(other, self))"},
    {"aten.special_xlog1py aten.special_xlog1py.self_scalar aten.special_xlog1py.other_scalar",
     "dtype = float_type(self, other); x = widen(cast(as_tensor(self, other), dtype));"
     "y = widen(cast(as_tensor(other, self), dtype));"
     "cast(zero_where((x == 0) & ~isnan(y), x * log1p(y)), dtype)"},
    {"aten.mvlgamma",
     "assert p >= 1, '`p` must be at least 1';"
     "sum(lgamma(unsqueeze(self, -1) - arange(p, self.dtype) / 2), [-1]) +"
     "  p * (p - 1) / 4 * 1.1447298858494002",
     COMMON_FLOAT, FLOATS},
    {"aten.float_power.Scalar aten.float_power.Tensor_Scalar",
     "float_power(*[x if is_tensor(x) else scalar_tensor(x, float64) for x in [self, exponent]])"},
    {"aten.special_chebyshev_polynomial_t.x_scalar aten.special_chebyshev_polynomial_t.n_scalar "
     "aten.special_chebyshev_polynomial_u.x_scalar aten.special_chebyshev_polynomial_u.n_scalar "
     "aten.special_chebyshev_polynomial_v.x_scalar aten.special_chebyshev_polynomial_v.n_scalar "
     "aten.special_chebyshev_polynomial_w.x_scalar aten.special_chebyshev_polynomial_w.n_scalar "
     "aten.special_shifted_chebyshev_polynomial_t.x_scalar "
     "aten.special_shifted_chebyshev_polynomial_t.n_scalar "
     "aten.special_shifted_chebyshev_polynomial_u.x_scalar "
     "aten.special_shifted_chebyshev_polynomial_u.n_scalar "
     "aten.special_shifted_chebyshev_polynomial_v.x_scalar "
     "aten.special_shifted_chebyshev_polynomial_v.n_scalar "
     "aten.special_shifted_chebyshev_polynomial_w.x_scalar "
     "aten.special_shifted_chebyshev_polynomial_w.n_scalar "
     "aten.special_hermite_polynomial_h.x_scalar aten.special_hermite_polynomial_h.n_scalar "
     "aten.special_hermite_polynomial_he.x_scalar aten.special_hermite_polynomial_he.n_scalar "
     "aten.special_laguerre_polynomial_l.x_scalar aten.special_laguerre_polynomial_l.n_scalar "
     "aten.special_legendre_polynomial_p.x_scalar aten.special_legendre_polynomial_p.n_scalar",
     "namesake(as_tensor(x, n), as_tensor(n, x))"},
    {"aten.isreal", "imag(self) == 0 if is_complex(self) else ones_like(self, dtype=bool)"},
    {"aten.isin.Tensor_Tensor aten.isin.Tensor_Scalar aten.isin.Scalar_Tensor",
     "x = given(elements, element); tests = given(test_elements, test_element);"
     "found = any(unsqueeze(as_tensor(x, tests), -1) == raveled(as_tensor(tests, x)), -1);"
     "~found if invert else found"},
    {"aten._add_relu.Tensor aten._add_relu.Scalar", "relu(add(self, other, alpha=alpha))"},
    {"aten._prelu_kernel", "where(self > 0, self, weight * self)"},
    {"aten.allclose", "Bool(all(isclose(self, other, rtol, atol, equal_nan)))"},
    // Dynamic sizes may differ, so it compares the part that the two have in common.
    {"aten.equal",
     "count = sym_min(numel(self), numel(other));"
     "self.shape == other.shape and"
     "  Bool(all(narrow(raveled(self), 0, 0, count) == narrow(raveled(other), 0, 0, count)))"},
    {"aten.is_same_size", "self.shape == other.shape"},

    {"aten.hardshrink_backward aten.softshrink_backward",
     "zero_where(abs(self) <= lambd, given(grad_out, grad_output))", COMMON, FLOATS},
    {"aten.hardsigmoid_backward",
     "zero_where((self <= -3) | (self >= 3), grad_output / 6)", COMMON, FLOATS},
    {"aten.hardswish_backward",
     "zero_where(self <= -3, where(self < 3, grad_output * (self / 3 + 0.5), grad_output))",
     COMMON, FLOATS},
    {"aten.silu_backward",
     "gate = sigmoid(self); grad_output * gate * (self * (1 - gate) + 1)", COMMON, FLOATS},
    {"aten.mish_backward",
     "gate = tanh(softplus(self));"
     "grad_output * (gate + self * sigmoid(self) * (1 - gate * gate))",
     COMMON, FLOATS},
    {"aten.glu_backward",
     "half = self.shape[dim] // 2; gate = sigmoid(narrow(self, dim, half, half));"
     "slope = grad_output * gate;"
     "cat([slope, slope * narrow(self, dim, 0, half) * (1 - gate)], dim)",
     COMMON, FLOATS},

    {"aten.linspace.Tensor_Tensor aten.linspace.Tensor_Scalar aten.linspace.Scalar_Tensor",
     "linspace(as_number(start), as_number(end), steps, dtype=dtype)"},
    {"aten.logspace aten.logspace.Tensor_Tensor aten.logspace.Tensor_Scalar "
     "aten.logspace.Scalar_Tensor",
     "dtype = given(dtype, float32); is_whole = is_integral(zeros([], dtype));"
     "first, last = [int(as_number(x)) if is_whole else as_number(x) for x in [start, end]];"
     "cast(base ** linspace(first, last, steps, dtype=float64), dtype)"},
    {"aten.range aten.range.step",
     "step = given(step, 1); count = int((end - start) / step) + 1;"
     "cast(arange(count, float64) * step + start, given(dtype, float32))"},
    {"aten.cauchy",
     "assert sigma > 0, '`sigma` must be positive';"
     "tan((unit_noise(self, generator) - 0.5) * pi) * sigma + median",
     WIDENED, FLOATS},
    {"aten.log_normal",
     "assert std > 0, '`std` must be positive';"
     "exp(normal_functional(self, mean, std, generator=generator))",
     WIDENED, FLOATS},
    {"aten.geometric",
     "assert p > 0 and p < 1, '`p` must be between 0 and 1';"
     "x = unit_noise(cast(self, float64), generator);"
     "cast(floor(log1p(-x) / log1p(constant(-p, x))) + 1, self.dtype)",
     AS_GIVEN, REALS},
    {"aten.randint_like.generator aten.randint_like.low_generator_dtype aten.randint_like.Tensor",
     "randint.low_generator(given(low, 0), as_number(high), self.shape, generator=generator,"
     "  dtype=given(dtype, self.dtype))"},
};
// clang-format on

const DecompositionTable elementwise_composites = {DECOMPOSITIONS("elementwise", rows),
                                                   DEFINITIONS(definitions)};
