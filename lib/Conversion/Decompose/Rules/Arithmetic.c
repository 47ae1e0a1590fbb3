// Pointwise arithmetic, comparisons and selections.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"largest(dtype)",
     "65504. if dtype == float16 else 3.3895313892515355e38 if dtype == bfloat16 else"
     "  3.4028234663852886e38 if dtype == float32 else 1.7976931348623157e308"},
    {"made_finite(x, of_nan, high, low)",
     "y = masked_fill(x, isnan(x), given(of_nan, 0));"
     "y = masked_fill(y, x == inf, given(high, largest(x.dtype)));"
     "masked_fill(y, x == -inf, given(low, -largest(x.dtype)))"},
    {"falses(x)", "zeros_like(x, dtype=bool)"},
    // log(exp(x) + exp(y)) for logarithms of which `unit` is the natural one.
    {"add_logarithms(x, y, unit)",
     "top = maximum(x, y);"
     "where(isinf(x) & (x == y), x, top + log1p(exp(abs(x - y) * -unit)) / unit)"},
    // In three steps, since the power of 2 may overflow where the product does not.
    {"shifted(x, bits)",
     "limit = 2200 if x.dtype == float64 else 300;"
     "bits = clamp(cast(bits, x.dtype), -limit, limit); third = trunc(bits / 3);"
     "step = exp2(third);"
     "x * step * step * exp2(bits - third * 2)"},
    {"are_near(x, y, rtol, atol)",
     "y = cast(y, float32) if is_integral(y) else y; gap = abs(cast(x, y.dtype) - y);"
     "(gap <= abs(y * rtol) + atol) & (gap < inf)"},
};

static const Decomposition rows[] = {
    {"aten.absolute", "abs(self)"},
    {"aten.special_expm1", "expm1(self)"},
    {"prims.sqrt", "sqrt(self)"},
    {"aten.true_divide.Tensor aten.true_divide.Scalar", "div(self, other)"},
    {"aten.rsub.Tensor", "sub(other, self, alpha=alpha)"},
    {"aten.square", "x = cast(self, int64) if self.dtype == bool else self; x * x"},
    {"aten.addcmul", "self + tensor1 * value * tensor2", COMMON},
    {"aten.addcdiv", "self + tensor1 * value / tensor2", COMMON},
    // Each half starts from its own end, so that both ends are exact.
    {"aten.lerp.Tensor",
     "gap = end - self; where(abs(weight) < 0.5, self + gap * weight, end - gap * (1 - weight))",
     COMMON},
    {"aten.lerp.Scalar", "lerp(self, end, constant(weight, self))", COMMON},
    {"aten.deg2rad", "self * (pi / 180)", COMMON_FLOAT, FLOATS},
    {"aten.rad2deg", "self * (180 / pi)", COMMON_FLOAT, FLOATS},

    // Rounding and division.
    {"aten.fix", "trunc(self)"},
    {"aten.trunc", "self if is_integral(self) else where(self < 0, ceil(self), floor(self))"},
    {"aten.frac", "self - trunc(self)"},
    {"aten.round.decimals",
     "scale = 10. ** sym_max(decimals, -decimals);"
     "round(self / scale) * scale if decimals < 0 else round(self * scale) / scale",
     WIDENED, FLOATS},
    {"aten.floor_divide aten.floor_divide.Scalar", "div(self, other, rounding_mode='floor')"},
    // The remainder of the magnitudes is exact, which `self - trunc(self / other) * other` is not.
    {"aten.fmod.Tensor",
     "rest = self - div(self, other, rounding_mode='trunc') * other if is_integral(self) else"
     "  abs(self) % abs(other);"
     "rest if is_integral(self) else where(self < 0, -rest, rest)",
     COMMON},

    // Powers and logarithms.
    {"aten.exp2", "2. ** self", COMMON_FLOAT},
    {"aten.ldexp.Tensor",
     "cast(shifted(widen(self), other), self.dtype) if is_floating_point(self) and"
     "  is_integral(other) else"
     "  self * (2. if is_integral(self) or self.dtype == float32 else constant(2, self)) ** other"},
    {"aten.float_power.Tensor_Tensor",
     "dtype = complex128 if is_complex(self) or is_complex(exponent) else float64;"
     "cast(self, dtype) ** cast(exponent, dtype)"},
    {"aten.logaddexp",
     "NotImplemented if is_complex(self) else add_logarithms(self, other, 1)", COMMON},
    {"aten.logaddexp2", "add_logarithms(self, other, ln2)", COMMON, FLOATS},
    {"aten.logit",
     "x = self if eps is None or known(eps < 0) else"
     "  masked_fill(clamp_max(self, 1 - eps), self < eps, eps);"
     "log(x / (1 - x))",
     COMMON_FLOAT, FLOATS},
    {"aten.xlogy.Tensor",
     "zero_where((self == 0) & ~isnan(other), self * log(other))", COMMON_FLOAT, FLOATS},

    // Signs and special values.
    {"aten.isnan", "self != self"},
    {"aten.isinf",
     "falses(self) if is_integral(self) else"
     "  isinf(real(self)) | isinf(imag(self)) if is_complex(self) else abs(self) == inf"},
    {"aten.isposinf", "falses(self) if is_integral(self) else self == inf", AS_GIVEN, REALS},
    {"aten.isneginf", "falses(self) if is_integral(self) else self == -inf", AS_GIVEN, REALS},
    {"aten.nan_to_num",
     "self if is_integral(self) else made_finite(self, nan, posinf, neginf)"
     "  if is_floating_point(self) else"
     "  complex(made_finite(real(self), nan, posinf, neginf),"
     "  made_finite(imag(self), nan, posinf, neginf))"},
    {"aten.sign",
     "self if self.dtype == bool else cast(self > 0, self.dtype) - cast(self < 0, self.dtype)"},
    {"aten.sgn", "zero_where(self == 0, self / abs(self)) if is_complex(self) else sign(self)"},
    // The reciprocal shows the sign of a zero. That of a NaN counts as positive.
    {"aten.signbit", "self < 0 if is_integral(self) else (self < 0) | (1 / self < 0)"},
    {"aten.copysign.Tensor", "size = abs(self); where(signbit(other), -size, size)", COMMON_FLOAT},
    {"aten.heaviside",
     "assert self.dtype == values.dtype, 'the tensors must have one dtype';"
     "where(self == 0, values, cast(self > 0, self.dtype))",
     AS_GIVEN, REALS},
    {"aten.isclose",
     "assert self.dtype == other.dtype, 'the tensors must have one dtype';"
     "assert rtol >= 0 and atol >= 0, 'the tolerances must not be negative';"
     "same = (self == other) | (isnan(self) & isnan(other)) if equal_nan else self == other;"
     "same if known(rtol == 0 and atol == 0) else same | are_near(self, other, rtol, atol)"},

    // Selections.
    {"aten.clamp_min aten.clamp_min.Tensor", "clamp(self, min, None)"},
    {"aten.clamp_max aten.clamp_max.Tensor", "clamp(self, None, max)"},
    {"aten.max.other", "maximum(self, other)"},
    {"aten.min.other", "minimum(self, other)"},
    {"aten.fmax", "where(isnan(other) | (self >= other), self, other)", COMMON},
    {"aten.fmin", "where(isnan(other) | (self <= other), self, other)", COMMON},
    {"aten.where.Scalar",
     "dtype = result_type(self, other);"
     "where(condition, scalar_tensor(self, dtype), scalar_tensor(other, dtype))"},
    {"aten.where.ScalarSelf",
     "where(condition, scalar_tensor(self, result_type(self, other)), other)"},
    {"aten.where.ScalarOther",
     "where(condition, self, scalar_tensor(other, result_type(self, other)))"},
    {"aten.masked_fill.Scalar", "where(mask, constant(value, self), self)"},
    {"aten.masked_fill.Tensor", "where(mask, cast(value, self.dtype), self)"},
};
// clang-format on

const DecompositionTable arithmetic_decompositions = {DECOMPOSITIONS("arithmetic", rows),
                                                      DEFINITIONS(definitions)};
