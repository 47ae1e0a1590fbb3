// The ops of `torch._prims`, in which many of PyTorch's decompositions end.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Decomposition rows[] = {
    {"prims.abs prims.acos prims.acosh prims.asin prims.asinh prims.atan prims.atanh "
     "prims.bitwise_not prims.ceil prims.clone prims.cos prims.cosh prims.digamma prims.erf "
     "prims.erfc prims.exp prims.exp2 prims.expm1 prims.floor prims.frexp prims.imag "
     "prims.isfinite prims.lgamma prims.log prims.log10 prims.log1p prims.log2 prims.neg "
     "prims.real prims.reciprocal prims.round prims.rsqrt prims.sign prims.signbit prims.sin "
     "prims.sinh prims.tan prims.tanh prims.trunc",
     "namesake(self)"},
    {"prims.add prims.atan2 prims.bitwise_and prims.bitwise_or prims.bitwise_xor prims.eq "
     "prims.fmax prims.fmin prims.fmod prims.gcd prims.ge prims.gt prims.hypot prims.igamma "
     "prims.igammac prims.le prims.lt prims.maximum prims.minimum prims.mul prims.ne "
     "prims.nextafter prims.pow prims.remainder prims.sub",
     "namesake(self, other)"},
    {"prims.bessel_i0", "i0(self)"},
    {"prims.bessel_i0e", "special_i0e(self)"},
    {"prims.bessel_i1", "special_i1(self)"},
    {"prims.bessel_i1e", "special_i1e(self)"},
    {"prims.bessel_j0", "special_bessel_j0(self)"},
    {"prims.bessel_j1", "special_bessel_j1(self)"},
    {"prims.spherical_bessel_j0", "special_spherical_bessel_j0(self)"},
    {"prims.erf_inv", "erfinv(self)"},
    {"prims.erfcx", "special_erfcx(self)"},
    {"prims.ndtri", "special_ndtri(self)"},
    {"prims.zeta", "special_zeta(self, other)"},
    {"prims.cbrt", "copysign(abs(self) ** (1 / 3), self)", WIDENED, FLOATS},
    {"prims.conj prims.conj_physical", "conjugate(given(a, self))"},
    {"prims.div", "div(self, other, rounding_mode='trunc' if is_integral(self) else None)"},
    {"prims.fma", "addcmul(c, a, b)"},
    {"prims.shift_left", "bitwise_left_shift(self, other)"},
    {"prims.shift_right_arithmetic", "bitwise_right_shift(self, other)"},
    {"prims.where", "where(pred, a, b)"},
    {"prims.amax prims.amin",
     "cast(inp if dims == [] else namesake(inp, given(dims, [])), output_dtype)"},
    {"prims.item", "item(a)"},

    {"prims.broadcast_in_dim",
     "assert len(broadcast_dimensions) == a.ndim, 'each dim needs a place';"
     "expand(reshape(a, [a.shape[position(broadcast_dimensions, d)]"
     "  if d in broadcast_dimensions else 1 for d in range(len(shape))]), shape)"},
    {"prims.cat", "cat(tensors, dim)"},
    {"prims.collapse_view", "flatten(a, start, end)"},
    {"prims.copy_strided prims.device_put", "a"},
    {"prims.reshape", "reshape(a, shape)"},
    {"prims.rev", "flip(a, dims)"},
    {"prims.view_of_dtype", "view.dtype(a, dtype)"},

    {"prims.empty prims.empty_permuted prims.empty_strided", "empty(shape, dtype)"},
    {"prims.fill", "full_like(self, value)"},
    {"prims.full prims.full_like", "full(shape if a is None else a.shape, fill_value, dtype)"},
    {"prims.scalar_tensor", "scalar_tensor(s, dtype)"},
    {"prims.uniform", "uniform(zeros(shape, dtype), low * 1., high * 1., generator=generator)"},
    {"prims.normal",
     "normal_functional(zeros(shape, dtype), mean * 1., std * 1., generator=generator)"},

    {"prims.fft_r2c", "_fft_r2c(self, dim, 0, onesided)"},
    {"prims.fft_c2c", "_fft_c2c(self, dim, 0, forward)"},
    {"prims.fft_c2r", "_fft_c2r(self, dim, 0, last_dim_size)"},
};
// clang-format on

const DecompositionTable primitive_composites = {DECOMPOSITIONS("primitives", rows)};
