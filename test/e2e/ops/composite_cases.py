"""Calls of each op that has a row under lib/Conversion/Decompose/Composites, by its file."""

import math

import torch
from decomposition_cases import CLASSES, CPU, CUBE, IMAGE, MASK, POINT, ROW, X, each
from torch import tensor

from op_calls import Operand, aten, chances, f, prims

UNIT, COLUMN = chances(3, 4), f(3)
INTS, COUNTS = tensor([[12, -18, 7], [0, 5, 9]]), tensor([2, 0, 3])
WAVES = torch.polar(torch.arange(1.0, 13), torch.arange(12.0)).view(3, 4)
HOLED = tensor([[1.0, math.nan, 3, -2], [math.nan] * 4, [4, 0.5, -1, 2]])
SIGNS = tensor([1.0, -1, 1, -1])
FIXED_CUBE = f(2, 4, 6, static=True)


def positive_definite(*shape, dtype):
    x = torch.randn(shape, dtype=dtype) / 3
    return x @ x.mH + torch.eye(shape[-1])


SQUARE, SQUARES = Operand((3, 3), positive_definite), Operand((2, 3, 3), positive_definite)


def call(space, name):
    for part in name.split("."):
        space = getattr(space, part)
    return space


def each_prim(names, *args, **kwargs):
    return [call(prims, name)(*args, **kwargs) for name in names.split()]


SYNONYMS = [
    *each("arccos arcsin arctanh special_erfinv special_logit special_log1p", UNIT),
    *each("special_digamma special_psi special_gammaln", UNIT),
    *each("arcsinh arctan negative _neg_view _neg_view_copy positive lift _lazy_clone data", X),
    *each("special_erf special_erfc special_exp2 special_i0 special_sinc special_expit", X),
    *each("special_round ravel msort _aminmax pdist detach_", X),
    aten.requires_grad_(X, False),
    aten.pin_memory(X, None, reference=lambda x, _: x),
    aten.arccosh(tensor([1.0, 2.5])),
    *each("arctan2 subtract.Tensor multiply.Tensor divide.Tensor greater.Tensor", X, ROW),
    *each("greater_equal.Tensor less.Tensor less_equal.Tensor not_equal.Tensor", X, ROW),
    *each("subtract.Scalar multiply.Scalar divide.Scalar greater.Scalar less.Scalar", X, 0.5),
    *each("greater_equal.Scalar less_equal.Scalar not_equal.Scalar clip", X, 0.5),
    aten.clip.Tensor(X, None, ROW),
    aten.divide.Tensor_mode(X, ROW, rounding_mode="floor"),
    aten.divide.Scalar_mode(INTS, 4, rounding_mode="trunc"),
    *each("bitwise_and.Scalar_Tensor bitwise_or.Scalar_Tensor bitwise_xor.Scalar_Tensor", 6, INTS),
    *each("special_gammainc special_gammaincc special_xlogy", UNIT, chances(4)),
    aten.special_xlogy.self_scalar(2, UNIT),
    aten.special_xlogy.other_scalar(X, 2),
    aten.special_multigammaln(tensor([2.0, 3.5]), 3),
    aten.special_polygamma(1, UNIT),
    aten.special_round(X, decimals=1),
    aten.special_logsumexp(X, [1]),
    *each("special_softmax special_log_softmax _aminmax.dim", X, 1),
    *each("concat concatenate _stack", [X, X], 1),
    *each("swapaxes swapdims moveaxis.int", CUBE, 0, -1),
    aten.moveaxis.intlist(CUBE, [0, 1], [2, 0]),
    aten._reshape_copy(X, [2, -1]),
    aten.squeeze_copy.dims(f(1, 3, 1), [0, 2]),
    *each("_conj_copy view_as_real_copy", WAVES),
    aten.view_as_complex_copy(f(3, 2)),
    *each("unsafe_split.Tensor unsafe_chunk", X, 2),
    aten.unsafe_split_with_sizes(X, [1, 2]),
    aten._pad_circular(CUBE, [1, 2]),
    aten.native_channel_shuffle(IMAGE, 2),
    *each("argwhere where _is_all_true _is_any_true", MASK),
    aten.trapz.x(X, ROW),
    aten.trapz.dx(X, dx=0.5, dim=0),
    aten.ger(COLUMN, ROW),
    aten.linalg_matmul(X, ROW),
    aten.linalg_diagonal(CUBE, offset=1),
    *each("det slogdet inverse pinverse matrix_exp qr", SQUARE),
    aten.linalg_pinv(X, 1e-4),
    aten.matrix_power(SQUARE, 2),
    aten.chain_matmul([X, f(4, 2), f(2, 5)]),
    aten.orgqr(f(4, 3), chances(3)),
    aten.cdist(X, f(2, 4), 1),
    aten._euclidean_dist(X, f(2, 4)),
]

OPTIONS = {"dtype": torch.float32, "device": CPU, "requires_grad": False}
PRIMITIVES = [
    *each_prim("abs asinh atan ceil clone cos cosh erf erfc exp exp2 expm1 floor frexp", X),
    *each_prim("isfinite neg reciprocal round sign signbit sin sinh tan tanh trunc cbrt", X),
    *each_prim("bessel_i0 bessel_i0e bessel_i1 bessel_i1e bessel_j0 bessel_j1 erfcx", X),
    *each_prim("acos asin atanh digamma lgamma log log10 log1p log2 rsqrt erf_inv ndtri", UNIT),
    *each_prim("real imag conj conj_physical", WAVES),
    prims.spherical_bessel_j0(X),
    prims.acosh(tensor([1.0, 2.5])),
    prims.bitwise_not(INTS),
    *each_prim("add atan2 eq fmax fmin fmod ge gt hypot le lt maximum minimum mul ne", X, X),
    *each_prim("nextafter remainder sub div", X, X),
    *each_prim("igamma igammac pow", UNIT, UNIT),
    prims.zeta(tensor([2.0, 3.5]), tensor([1.0, 0.5])),
    *each_prim("bitwise_and bitwise_or bitwise_xor gcd div", INTS, INTS * 0 + 4),
    *each_prim("shift_left shift_right_arithmetic", INTS, INTS * 0 + 2),
    prims.fma(X, X, ROW, reference=lambda a, b, c: a * b + c),
    prims.where(MASK, X, X),
    *each_prim("amax amin rev", CUBE, [0, 2]),
    prims.item(POINT),
    prims.broadcast_in_dim(f(3, 1), [2, 3, 5, 4], [1, 3]),
    prims.cat([X, X], 1),
    prims.collapse_view(CUBE, 0, 1),
    prims.copy_strided(X, [1, 3]),
    prims.device_put(X, CPU),
    prims.reshape(X, [2, 6]),
    prims.view_of_dtype(X, torch.int32),
    prims.fill(X, 2),
    prims.full([2, 3], 1.5, **OPTIONS),
    prims.full_like(X, 1.5, **OPTIONS),
    prims.scalar_tensor(
        2, torch.float64, CPU, reference=lambda x, dtype, _: tensor(x, dtype=dtype)
    ),
    prims.fft_r2c(X, dim=[1], onesided=True),
    prims.fft_c2c(WAVES, dim=[0, 1], forward=False),
    prims.fft_c2r(WAVES, dim=[1], last_dim_size=6),
]

POLYNOMIALS = [
    *(f"special_{kind}chebyshev_polynomial_{x}" for kind in ("", "shifted_") for x in "tuvw"),
    *"special_hermite_polynomial_h special_hermite_polynomial_he".split(),
    *"special_laguerre_polynomial_l special_legendre_polynomial_p".split(),
]
ENDS = {"Tensor_Tensor": (POINT, POINT), "Tensor_Scalar": (POINT, 2), "Scalar_Tensor": (-1, POINT)}
ELEMENTWISE = [
    *each("sinc special_entr special_ndtr special_log_ndtr isreal", X),
    *each("sinc special_entr", tensor([0, 2, -1])),
    aten.special_log_ndtr(tensor([-30.0, -1, 8])),
    aten.isreal(WAVES),
    *each("xlogy.Scalar_Self special_xlog1py.self_scalar float_power.Scalar", 2, UNIT),
    *each("xlogy.Scalar_Other special_xlog1py.other_scalar float_power.Tensor_Scalar", X, 2),
    aten.special_xlog1py(X, UNIT),
    aten.mvlgamma(tensor([2.0, 3.5]), 2),
    *(call(aten, name).x_scalar(0.25, COUNTS) for name in POLYNOMIALS),
    *(call(aten, name).n_scalar(UNIT, 3) for name in POLYNOMIALS),
    aten.isin.Tensor_Tensor(INTS, tensor([[5, 12]])),
    aten.isin.Tensor_Scalar(INTS, 7, invert=True),
    aten.isin.Scalar_Tensor(9, INTS),
    aten._add_relu.Tensor(X, X, alpha=2),
    aten._add_relu.Scalar(X, 0.5),
    aten._prelu_kernel(X, ROW),
    *each("allclose equal is_same_size", X, X),
    *each("allclose equal", SIGNS, SIGNS),
    *each("equal is_same_size", SIGNS, SIGNS[:3]),
    *each("equal is_same_size", SIGNS, X),
    *each("hardshrink_backward softshrink_backward", X, X, 0.5),
    *each("hardsigmoid_backward hardswish_backward silu_backward mish_backward", X, X),
    aten.glu_backward(f(3, 2), X, 1),
    *(call(aten.linspace, name)(*ends, 5) for name, ends in ENDS.items()),
    *(call(aten.logspace, name)(*ends, 5, 2) for name, ends in ENDS.items()),
    aten.logspace(-1, 2, 4),
    aten.range(1, 4),
    aten.range.step(1, 2, 0.25),
]

WEIGHTS = {gates: (f(gates * 2, 4), f(gates * 2, 2), f(gates * 2), None) for gates in (1, 3, 4)}
LAYERS = [
    *each("feature_dropout alpha_dropout feature_alpha_dropout", IMAGE, 0.5, False),
    aten._batch_norm_with_update_functional(CUBE, COLUMN, None, COLUMN, chances(3), 0.25, 1e-3),
    *(aten.norm_except_dim(CUBE, 2, dim) for dim in (-1, 0, 1)),
    aten._weight_norm(X, f(3, 1)),
    aten._masked_softmax(X, ~MASK, 1, 2),
    aten.pairwise_distance(X, ROW, 3, 0.125, True),
    aten.affine_grid_generator(f(2, 2, 3), [2, 1, 3, 4], False),
    aten.affine_grid_generator(f(2, 3, 4), [2, 1, 2, 1, 4], True),
    *each("rnn_tanh_cell rnn_relu_cell", X, f(3, 2), *WEIGHTS[1]),
    aten.gru_cell(X, f(3, 2), *WEIGHTS[3]),
    aten.lstm_cell(X, [f(3, 2), f(3, 2)], *WEIGHTS[4]),
    *each("nll_loss nll_loss_nd multi_margin_loss", X, CLASSES),
    aten.nll_loss2d(IMAGE, torch.arange(72).view(2, 6, 6) % 4),
    aten.nll_loss_nd(f(3, 4, 2), tensor([[0, 3], [1, 1], [2, 0]]), chances(4), 0),
    *each("huber_loss smooth_l1_loss soft_margin_loss", X, X),
    *each("huber_loss smooth_l1_loss", X, X, 0, 0.5),
    *each("huber_loss_backward smooth_l1_loss_backward", POINT, X, X, 1, 0.5),
    aten.hinge_embedding_loss(ROW, SIGNS, 0.5, 0),
    aten.margin_ranking_loss(ROW, ROW, SIGNS, 0.5, 2),
    aten.triplet_margin_loss(X, X, X, 2, 1, 1e-6, True),
    aten.multi_margin_loss(X, CLASSES, 2, 0.5, chances(4), 0),
    aten.multi_margin_loss(ROW, tensor(1), reduction=0),
    aten.multilabel_margin_loss(X, tensor([[3, 0, -1, 1], [-1, 0, 0, 0], [0, 1, 2, 3]]), 0),
    aten.multilabel_margin_loss_forward(ROW, tensor([3, 0, -1, 1]), 1),
]

METHODS = "linear lower higher midpoint nearest".split()
ARRAYS = [
    *each("mT atleast_3d diagflat nansum linalg_vander cov corrcoef", X),
    *each("mH adjoint matrix_H cov", WAVES),
    aten.movedim.intlist(IMAGE, [0, -1], [2, 0]),
    *each(
        "atleast_1d.Sequence atleast_2d.Sequence atleast_3d.Sequence block_diag", [POINT, ROW, X]
    ),
    aten.sum_to_size(CUBE, [3, 1]),
    *each("vstack row_stack dstack cartesian_prod", [ROW, ROW]),
    aten.cartesian_prod([ROW]),
    aten.kron(CUBE, f(2, 2)),
    aten.pad_sequence([X, f(2, 4)]),
    aten.pad_sequence([X, f(5, 4)], True, 2, "left"),
    aten.tensor_split.indices(X, [1, 3, 2, 9], 1),
    aten.tensor_split.tensor_indices_or_sections(
        X, Operand((2,), lambda *_, **__: COUNTS[::2], True), 1
    ),
    *each("hsplit.int vsplit.int dsplit.int", FIXED_CUBE, 2),
    *each("hsplit.array vsplit.array dsplit.array", CUBE, [1]),
    aten.take(X, tensor([[11, -2], [0, 5]])),
    aten.take_along_dim(X, tensor([[3, 0]]), 1),
    aten.take_along_dim(X, tensor([[7, 0]])),
    aten.repeat_interleave.self_Tensor(X, COUNTS, 0),
    aten.repeat_interleave.self_Tensor(X, tensor(2)),
    aten._unsafe_masked_index(X, MASK, [tensor([2, 0, 7])], 5),
    aten.select_backward(ROW, [3, 4], 0, 1),
    aten.slice_backward(f(3, 2), [3, 4], 1, 0, 4, 2),
    aten.diagonal_backward(COLUMN, [3, 4], 1, 0, 1),
    aten.diff(X, 2, 1, f(3, 1)),
    aten.diff(MASK, 1, 0),
    *each("trapezoid.x cumulative_trapezoid.x", X, COLUMN, dim=0),
    *each("trapezoid.dx cumulative_trapezoid.dx", X, dx=2),
    aten.trapezoid.x(CUBE, X),
    aten.vander(COUNTS, 4),
    *each("nansum nanmean", HOLED, [1], True),
    *(aten.quantile.scalar(X, 0.4, 1, interpolation=method) for method in METHODS),
    *each("quantile nanquantile", HOLED, tensor([0.3, 1]), 1, True),
    aten.nanquantile.scalar(HOLED, 0.7),
    aten.cov(X, correction=2, fweights=tensor([1, 2, 3, 1]), aweights=chances(4)),
    aten.cov(ROW),
]


def spectrogram(**options):
    return torch.stft(torch.arange(64.0).view(2, 32).sin(), 8, 2, return_complex=True, **options)


def widened(op):
    return lambda *args: op(*(x.float() for x in args if torch.is_tensor(x)))


HALVES, WINDOW = torch.arange(18.0).view(2, 3, 3).half(), torch.hamming_window(6)
ALGEBRA = [
    aten.mm.dtype(*HALVES, torch.float32, reference=widened(torch.mm)),
    aten.bmm.dtype(HALVES, HALVES, torch.float32, reference=widened(torch.bmm)),
    aten.addmm.dtype(COLUMN, *HALVES, torch.float32, 1, 1, reference=widened(torch.addmm)),
    aten.baddbmm.dtype(
        COLUMN, HALVES, HALVES, torch.float32, 1, 1, reference=widened(torch.baddbmm)
    ),
    *(aten._addmm_activation(ROW, SQUARE, X, alpha=2, use_gelu=flag) for flag in (False, True)),
    aten.addr(X, COLUMN, ROW, beta=2, alpha=3),
    aten.vdot(WAVES[0], WAVES[1]),
    aten.linalg_vecdot(WAVES, WAVES[1]),
    aten.inner(CUBE, X),
    aten.inner(POINT, X),
    aten.tensordot(CUBE, f(4, 5, 2), [0, -1], [2, 0]),
    aten.cross(f(4, 3, static=True), f(4, 3)),
    aten.linalg_multi_dot([COLUMN, X, f(4, 2)]),
    *(aten.linalg_matrix_power(SQUARES, n) for n in (0, 5, -2)),
    *each("linalg_inv linalg_lu_factor linalg_eigvalsh linalg_svdvals logdet", SQUARES),
    *each("linalg_solve linalg_solve_ex", SQUARE, X),
    aten.linalg_matrix_norm(CUBE, 1),
    *(aten.linalg_matrix_norm.str_ord(CUBE, order, [2, 0], True) for order in ("fro", "nuc")),
    aten.linalg_norm.ord_str(X, "fro"),
    aten.nuclear_norm(X),
    aten.nuclear_norm.dim(CUBE, [0, 1]),
    *each("fft_hfft fft_hfft2 fft_hfftn", WAVES),
    *each("fft_ihfft fft_ihfft2 fft_ihfftn", X, norm="forward"),
    aten.fft_hfft(X, 5, 0, "ortho"),
    aten.istft(spectrogram(window=torch.ones(8)), 8, 2),
    aten.istft(spectrogram(win_length=6, window=WINDOW), 8, 2, 6, WINDOW, True, True, None, 30),
    aten.istft(spectrogram(window=torch.ones(8), onesided=False)[0], 8, 2, return_complex=True),
]

FAMILIES = {
    "synonyms": SYNONYMS,
    "primitives": PRIMITIVES,
    "elementwise": ELEMENTWISE,
    "layers": LAYERS,
    "arrays": ARRAYS,
    "algebra": ALGEBRA,
}

# Their elements are undefined.
ONLY_TYPED = [
    prims.empty([2], **OPTIONS),
    prims.empty_permuted([2, 3], [1, 0], **OPTIONS),
    prims.empty_strided([2], [1], **OPTIONS),
]

MANY = 20_000
ONES, CHANNELS = torch.ones(MANY), torch.ones(1, MANY, 1)
SELU_LIKE = tensor([1.0, -1]).repeat(MANY // 2)
# Each with a function of its result, and the mean and the deviation of that.
RANDOM = [
    (aten.cauchy(ONES, 1, 2), lambda x: ((x - 1) / 2).atan(), (0, math.pi / 12**0.5)),
    (aten.log_normal(ONES, 1, 0.5), torch.log, (1, 0.5)),
    (aten.geometric(ONES, 0.25), None, (4, 12**0.5)),
    (aten.randint_like.generator(ONES, 2, generator=None), None, (0.5, 0.5)),
    (aten.randint_like.low_generator_dtype(ONES, 2, 4, generator=None), None, (2.5, 0.5)),
    (aten.randint_like.Tensor(ONES, tensor(2)), None, (0.5, 0.5)),
    (aten.feature_dropout(CHANNELS, 0.5, True), None, (1, 1)),
    (aten.alpha_dropout(SELU_LIKE, 0.25, True), None, (0, 1)),
    (aten.feature_alpha_dropout(SELU_LIKE.view(1, -1, 1), 0.25, True), None, (0, 1)),
    (prims.normal([MANY], mean=3, std=2, **OPTIONS), None, (3, 2)),
    (
        prims.uniform([MANY], low=1, high=2, dtype=torch.float32, device=CPU, stride=[1]),
        None,
        (1.5, 12**-0.5),
    ),
]
