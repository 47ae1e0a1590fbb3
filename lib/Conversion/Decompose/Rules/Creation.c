// Ops that make a tensor from numbers, from positions or at random.
#include "Conversion/Decompose/Decomposition.h"

// clang-format off
static const Definition definitions[] = {
    {"phases(length, periodic, dtype)",
     "dtype = given(dtype, float32); period = length - int(not given(periodic, True));"
     "assert dtype in [float16, bfloat16, float32, float64], 'the dtype must be a float';"
     "arange(length, opmath(dtype)) * (2 * pi / sym_max(period, 1))"},
    // A window of one sample is 1.
    {"window(x, dtype)",
     "is_one = x.shape[0] == 1;"
     "cast(x if known(not is_one) else x * int(not is_one) + int(is_one), given(dtype, float32))"},
    {"frequencies(steps, span, dtype)",
     "dtype = given(dtype, float32); cast(cast(steps, opmath(dtype)) * (1 / span), dtype)"},
    {"triangular_number(n)", "n = sym_max(n, 0); n * (n + 1) // 2"},
    // The number of elements on and below a diagonal, if the rows went on for ever.
    {"area_below(rows, offset)", "triangular_number(rows + offset) - triangular_number(offset)"},
    {"count_below(rows, columns, offset)",
     "area_below(rows, offset) - area_below(rows, offset - columns)"},
    {"lengths_below(rows, columns, offset)",
     "assert rows >= 0 and columns >= 0, 'a size must not be negative';"
     "clamp(arange(rows) + (offset + 1), 0, columns)"},
    // Lists the coordinates of `count` elements, where each row has a run that stops at its `ends`.
    {"coordinates(lengths, ends, count, dtype)",
     "rows = repeat_interleave(lengths, output_size=count);"
     "columns = arange(count) + index_select(ends - cumsum(lengths, 0), 0, rows);"
     "cast(stack([rows, columns]), dtype)"},
    {"draw(size, dtype, generator)", "uniform(zeros(size, dtype), generator=generator)"},
    {"standard_exponential(size, dtype, generator)",
     "-log1p(-draw(size, opmath(dtype), generator))"},
    // The Box-Muller transform.
    {"standard_normal(size, dtype, generator)",
     "radius = sqrt(standard_exponential(size, dtype, generator) * 2);"
     "NotImplemented if is_complex(radius) else"
     "  radius * cos(draw(size, radius.dtype, generator) * (2 * pi))"},
};

static const Decomposition rows[] = {
    {"aten.empty_like aten.new_empty aten.new_empty_strided",
     "empty(given(size, self.shape), given(dtype, self.dtype), device=device)"},
    {"aten.empty_strided", "empty(size, dtype, device=device)"},
    {"aten.zeros_like aten.new_zeros aten.zero",
     "zeros(given(size, self.shape), given(dtype, self.dtype), device=device)"},
    {"aten.ones_like aten.new_ones",
     "ones(given(size, self.shape), given(dtype, self.dtype), device=device)"},
    {"aten.full_like aten.new_full",
     "full(given(size, self.shape), fill_value, given(dtype, self.dtype), device=device)"},
    {"aten.full",
     "broadcast_to(scalar_tensor(fill_value, given(dtype, result_type(fill_value))), size)"},
    {"aten.scalar_tensor",
     "cast(prim.NumToTensor.Scalar(int(s) if result_type(s) == bool else s),"
     "  given(dtype, float32))"},

    {"aten.arange aten.arange.start",
     "arange.start_step(given(start, 0), end, 1, dtype, device=device)"},
    {"prims.iota", "cast(arange(length) * step + start, dtype)"},
    // Each half counts from its own end, so that both ends are exact.
    {"aten.linspace",
     "dtype = given(dtype, float32);"
     "wide = opmath(dtype) if dtype in [float16, bfloat16, float32] else float64;"
     "is_whole = wide == float64 and dtype != float64; first = int(start) if is_whole else start;"
     "last = int(end) if is_whole else end; at = arange(steps, wide);"
     "gaps = sym_max(steps - 1, 1); step = (last - first) / gaps;"
     "NotImplemented if dtype in [complex64, complex128] else"
     "  where(at < sym_max(steps // 2, 1), at * step + first, (at - gaps) * step + last)"},
    {"aten.eye aten.eye.m", "unsqueeze(arange(n), 1) == arange(given(m, n))"},
    {"aten.hann_window aten.hann_window.periodic",
     "window(cos(phases(window_length, periodic, dtype)) * -0.5 + 0.5, dtype)"},
    {"aten.hamming_window aten.hamming_window.periodic aten.hamming_window.periodic_alpha "
     "aten.hamming_window.periodic_alpha_beta",
     "wave = cos(phases(window_length, periodic, dtype));"
     "window(wave * -given(beta, 0.46) + given(alpha, 0.54), dtype)"},
    {"aten.blackman_window aten.blackman_window.periodic",
     "x = phases(window_length, periodic, dtype);"
     "window(cos(x * 2) * 0.08 - cos(x) * 0.5 + 0.42, dtype)"},
    {"aten.bartlett_window aten.bartlett_window.periodic",
     "window(1 - abs(phases(window_length, periodic, dtype) / pi - 1), dtype)"},
    {"aten.kaiser_window aten.kaiser_window.periodic aten.kaiser_window.beta",
     "keep_whole(); x = phases(window_length, periodic, dtype) / pi - 1; beta = given(beta, 12.);"
     "window(i0(sqrt(clamp_min(1 - x * x, 0)) * beta) / i0(constant(beta, x)), dtype)"},
    {"aten.fft_fftfreq",
     "steps = arange(n); frequencies(where(steps < (n + 1) // 2, steps, steps - n), n * d, dtype)"},
    {"aten.fft_rfftfreq", "frequencies(arange(n // 2 + 1), n * d, dtype)"},
    {"aten.tril_indices",
     "lengths = lengths_below(row, col, offset);"
     "coordinates(lengths, lengths, count_below(row, col, offset), dtype)"},
    {"aten.triu_indices",
     "coordinates(col - lengths_below(row, col, offset - 1), col,"
     "  row * col - count_below(row, col, offset - 1), dtype)"},

    {"aten.rand aten.rand.generator", "draw(size, given(dtype, float32), generator)"},
    {"aten.rand_like", "draw(self.shape, given(dtype, self.dtype), None)"},
    {"aten.randn aten.randn.generator", "standard_normal(size, given(dtype, float32), generator)"},
    {"aten.randn_like", "standard_normal(self.shape, given(dtype, self.dtype), None)"},
    {"aten.normal_functional", "standard_normal(self.shape, self.dtype, generator) * std + mean"},
    {"aten.exponential",
     "assert lambd > 0, '`lambd` must be positive';"
     "cast(standard_exponential(self.shape, self.dtype, generator) / lambd, self.dtype)",
     AS_GIVEN, FLOATS},
    // A float64 has too few digits for a wider range.
    {"aten.randint aten.randint.low",
     "low = given(low, 0);"
     "NotImplemented if known(high - low > 2. ** 40) else"
     "  cast(draw(size, float64, None) * (high - low), int64) + low"},
    // Up to the last integer before the dtype's first gap.
    {"aten.random",
     "dtypes = [bool, int8, uint8, int16, int32, bfloat16, float16, float32, float64];"
     "ends = [2, 128, 256, 32768, 2147483648, 257, 2049, 16777217, 9007199254740993];"
     "end = 9223372036854775807 if self.dtype == int64 else ends[position(dtypes, self.dtype)];"
     "random.from(self, 0, end, generator)",
     AS_GIVEN, REALS},
    {"aten.bernoulli aten.bernoulli.p aten.bernoulli.Tensor",
     "draw(self.shape, float64 if self.dtype == float64 else float32, generator) < given(p, self)"},
    {"valsem.aten.bernoulli.float", "bernoulli.p(self, p, generator=generator)"},
    {"aten.dropout", "native_dropout(input, p, True)[0] if train and not known(p == 0) else input"},
    {"aten.native_dropout",
     "drops = given(train, True);"
     "kept = draw(input.shape, float32, None) >= p if drops else ones(input.shape, bool);"
     "input * kept * (0 if p == 1 else 1 / (1 - p)) if drops else input, kept",
     WIDENED},
    {"aten.native_dropout_backward", "grad_output * mask * scale"},
};
// clang-format on

const DecompositionTable creation_decompositions = {DECOMPOSITIONS("creation", rows),
                                                    DEFINITIONS(definitions)};
