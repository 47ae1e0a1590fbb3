"""Calls of each op that has a decomposition, by the family of its row."""

import math

import torch
import torch.ao.quantization.fx._decomposed  # It declares `quantized_decomposed`.
from torch import tensor

from op_calls import aten, chances, distinct, f, prims, quantized_decomposed, valsem

X, ROW, CUBE, IMAGE, POINT = f(3, 4), f(4), f(2, 3, 4), f(2, 4, 6, 6), f()
FIXED, FIXED_IMAGE = f(3, 4, static=True), f(2, 4, 6, 6, static=True)
MASK = tensor([[True, False, True, True], [False, False, True, False], [True, True, False, True]])
CLASSES = tensor([2, 0, 3])
PIXEL_CLASSES = torch.arange(72).view(2, 6, 6) % 4
CPU = torch.device("cpu")


def each(names, *args, **kwargs):
    return [getattr(aten, name)(*args, **kwargs) for name in names.split()]


def log_sigmoid_backward(gradient, x, _buffer):
    return torch.ops.aten.log_sigmoid_backward(gradient, x, (-x.abs()).exp())


ACTIVATIONS = [
    *each("relu6 hardtanh hardsigmoid hardswish hardshrink softshrink leaky_relu", X),
    *each("elu selu celu silu mish softplus log_sigmoid rrelu glu", X),
    *each("elu celu softplus leaky_relu", X, 2.5),
    aten.log_sigmoid_forward(X),
    aten.threshold(X, 0.25, 7),
    aten.prelu(CUBE, f(3)),
    aten.prelu(ROW, f(1)),
    aten.glu(IMAGE, 1),
    aten.rrelu_with_noise(X, X, 0.1, 0.3),
    aten.rrelu_with_noise_functional(X, X),
    aten.threshold_backward(X, X, 0.25),
    aten.hardtanh_backward(X, X, -0.5, 0.75),
    aten.leaky_relu_backward(X, X, 0.2, False),
    *(aten.rrelu_with_noise_backward(X, X, X, 0.1, 0.3, flag, False) for flag in (False, True)),
    *(aten.elu_backward(X, 1.5, 0.5, 2, flag, X) for flag in (False, True)),
    *(aten.gelu_backward(X, X, approximate=form) for form in ("none", "tanh")),
    aten.softplus_backward(X, X, 2, 1),
    aten.log_sigmoid_backward(X, X, X, reference=log_sigmoid_backward),
    *each("sigmoid_backward tanh_backward", X, X),
]

ARITHMETIC = [
    *each("absolute special_expm1 square deg2rad rad2deg fix trunc frac exp2 sign sgn", X),
    *each("signbit isnan isinf isposinf isneginf nan_to_num", X),
    *each("true_divide.Tensor floor_divide fmod.Tensor logaddexp logaddexp2 fmax fmin", X, ROW),
    *each("copysign.Tensor heaviside max.other min.other ldexp.Tensor xlogy.Tensor", X, ROW),
    *each("clamp_min.Tensor clamp_max.Tensor rsub.Tensor isclose", X, ROW),
    *each("true_divide.Scalar floor_divide.Scalar clamp_min clamp_max", X, 2),
    *each("addcmul addcdiv", X, ROW, X, value=2),
    prims.sqrt(chances(3)),
    aten.lerp.Tensor(X, ROW, X),
    aten.lerp.Scalar(X, ROW, 0.75),
    *(aten.round.decimals(X, decimals=n) for n in (1, -1)),
    aten.ldexp.Tensor(X, tensor([3, -2, 0, 1])),
    aten.float_power.Tensor_Tensor(chances(3, 4), ROW),
    aten.logit(chances(3, 4)),
    aten.logit(X, 0.2),
    aten.nan_to_num(X, 1, 2, 3),
    aten.isclose(X, ROW, 0.5, 0.25, True),
    aten.isclose(X, ROW, 0, 0),
    aten.where.Scalar(MASK, 1, 2.5),
    aten.where.ScalarSelf(MASK, 2.5, X),
    aten.where.ScalarOther(MASK, ROW, 2),
    aten.masked_fill.Scalar(X, MASK, True),
    aten.masked_fill.Tensor(X, MASK, POINT),
]

REDUCTIONS = [
    *each("amax amin aminmax argmax argmin count_nonzero mean var std var_mean", CUBE),
    *each("amax amin mean.dim var.dim std.dim var_mean.dim logsumexp", CUBE, [0, -1]),
    *each("amax mean.dim logsumexp frobenius_norm.dim", CUBE, [1], True),
    *each("argmax argmin", distinct(2, 3, 4), 1, True),
    *each("argmax amax mean", POINT),
    *each("var.correction std.correction", CUBE, [1], correction=0.5, keepdim=True),
    *each("var_mean.correction std_mean.correction", CUBE, [2], correction=2),
    aten.argmax(distinct(3, 4), None, True),
    aten.aminmax(CUBE, dim=-1, keepdim=True),
    aten.count_nonzero(X, 1),
    aten.count_nonzero.dim_IntList(CUBE, [0, 2]),
    aten.trace(X),
    prims.sum(CUBE, [0, 2]),
    prims.prod(CUBE, [0, 2]),
    prims.var(CUBE, [1], 1),
    aten.mean(X, dtype=torch.float64),
    *(aten.linalg_vector_norm(CUBE, p, [0, 2]) for p in (0, 1, 2, 3, -1.5, math.inf, -math.inf)),
    aten.norm.Scalar(X),
    aten.norm.ScalarOpt_dtype(X, 1, dtype=torch.float64),
    aten.norm.ScalarOpt_dim_dtype(X, 3, [0], False, dtype=torch.float64),
    aten.dist(X, ROW, 3),
    aten.norm.ScalarOpt_dim(X, None, [1], True),
    aten.linalg_norm(CUBE),
    aten.linalg_norm(CUBE, 3, [1]),
    *(aten.linalg_norm(CUBE, p, [2, 0], p > 0) for p in (1, -1, math.inf)),
    aten.renorm(CUBE, 3, 1, 1.75),
    aten.argsort(distinct(3, 4), 0, True),
    *(aten.topk(distinct(3, 4), 2, 1, largest) for largest in (False, True)),
    *(aten.bucketize.Tensor(X, tensor([-1.0, 0, 1]), right=x, out_int32=x) for x in (False, True)),
]

STATISTICS = ROW, chances(4)
HEADS = f(2, 4, 3, 8), f(2, 4, 5, 8), f(2, 4, 5, 6)
NORMALIZATION = [
    *each("softmax.int log_softmax.int _safe_softmax", CUBE, 1),
    *each("_softmax _log_softmax", X, -1, False),
    aten.softmax.int(X, 0, torch.float64),
    *each(
        "_softmax_backward_data _log_softmax_backward_data", *torch.randn(2, 3, 4), 1, torch.float32
    ),
    aten.layer_norm(CUBE, [4]),
    aten.native_layer_norm(CUBE, [3, 4], X, X, 1e-3),
    aten.rms_norm(CUBE, [4], ROW),
    aten.group_norm(IMAGE, 2, ROW, ROW),
    aten.native_group_norm(IMAGE, None, ROW, 2, 4, 36, 2, 1e-3),
    aten.batch_norm(IMAGE, ROW, ROW, *STATISTICS, False, 0.1, 1e-3, False),
    aten.native_batch_norm(IMAGE, ROW, None, None, None, True, 0.1, 1e-3),
    aten._native_batch_norm_legit.no_stats(X, ROW, ROW, True, 0.1, 1e-3),
    aten._native_batch_norm_legit_no_training(X, None, ROW, *STATISTICS, 0.1, 1e-3),
    *(aten.instance_norm(IMAGE, ROW, ROW, *STATISTICS, x, 0.1, 1e-3, False) for x in (False, True)),
    aten._weight_norm_interface(CUBE, f(2, 1, 1), 0),
    aten._weight_norm_interface(X, f(1, 4), 1),
    aten.cosine_similarity(CUBE, f(3, 1)),
    aten.scaled_dot_product_attention(*HEADS, is_causal=True),
    aten.scaled_dot_product_attention(*HEADS, f(3, 5), scale=0.5),
    aten.scaled_dot_product_attention(*HEADS, torch.arange(15).view(3, 5) > 6),
    aten.scaled_dot_product_attention(HEADS[0], f(2, 2, 5, 8), f(2, 2, 5, 8), enable_gqa=True),
]

P, WEIGHTS = chances(3, 4), chances(4)
LOSSES = [
    *(call for n in range(3) for call in each("l1_loss mse_loss", X, X, n)),
    *(aten.mse_loss_backward(X if n == 0 else POINT, X, X, n) for n in range(3)),
    aten.kl_div(X, P),
    aten.kl_div(X, X, 0, log_target=True),
    aten.poisson_nll_loss(X, distinct(3, 4), True, True, 1e-8, 0),
    aten.poisson_nll_loss(P, X, False, False, 1e-8, 1),
    aten.cosine_embedding_loss(X, X, tensor([1, -1, -1]), -0.5, 0),
    aten.binary_cross_entropy(P, P, WEIGHTS),
    aten.binary_cross_entropy_backward(POINT, P, P, P),
    aten.binary_cross_entropy_with_logits(X, P),
    aten.binary_cross_entropy_with_logits(X, P, WEIGHTS, WEIGHTS, 0),
    *(aten.nll_loss_forward(X, CLASSES, WEIGHTS, n, 0) for n in range(3)),
    aten.nll_loss_forward(ROW, tensor(1), None, 1, -100),
    aten.nll_loss2d_forward(IMAGE, PIXEL_CLASSES, WEIGHTS, 1, 2),
    aten.nll_loss_backward(f(3), X, CLASSES, None, 0, 0, POINT),
    aten.nll_loss_backward(POINT, ROW, tensor(1), WEIGHTS, 2, 0, POINT),
    aten.nll_loss2d_backward(POINT, IMAGE, PIXEL_CLASSES, WEIGHTS, 1, 2, chances()),
    aten.cross_entropy_loss(X, CLASSES),
    *(aten.cross_entropy_loss(IMAGE, PIXEL_CLASSES, WEIGHTS, n, 1, 0.2) for n in range(2)),
    aten.cross_entropy_loss(X, P, WEIGHTS, 1, -100, 0.2),
]

SHAPES = [
    *each("cpu lift_fresh lift_fresh_copy size sym_size sym_numel t numpy_T flipud fliplr", X),
    *each("atleast_1d atleast_2d flatten.using_ints", POINT),
    *each("_to_copy to.dtype_layout", X, dtype=torch.float64),
    *each("to.other type_as", X, tensor(1.0).double()),
    *each("reshape _unsafe_view", CUBE, [4, -1]),
    *each("_reshape_alias _reshape_alias_copy", X, [2, 6], [6, 1]),
    *each("reshape_as view_as", X, f(2, 6)),
    aten.cuda(X, reference=torch.clone),
    aten._cast_Float(X, False, reference=lambda x, _: x.float()),
    aten._cast_Long(distinct(3), False, reference=lambda x, _: x.long()),
    aten.to.device(X, CPU, torch.float64),
    aten.to.prim_Device(X, CPU, 7),
    prims.convert_element_type(X, torch.float64),
    aten.sym_size.int(X, -1),
    aten.flatten.using_ints(IMAGE, 1, 2),
    aten.unflatten.int(CUBE, -1, [2, -1]),
    prims.collapse(CUBE, 0, 1),
    prims.split_dim(CUBE, 2, 2),
    aten.squeeze.dims(f(1, 3, 1, static=True), [0, 1, 2]),
    prims.squeeze(f(1, 3, 1), [2]),
    aten.movedim.int(CUBE, 0, -1),
    *(aten.rot90(CUBE, k, [2, 0]) for k in (-1, 0, 1, 2)),
    aten.roll(CUBE, [1, -6], [0, 2]),
    aten.roll(X, [5]),
    *each("pixel_shuffle pixel_unshuffle channel_shuffle", IMAGE, 2),
    aten.expand(f(3, 1), [2, -1, 4]),
    aten.expand_as(ROW, CUBE),
    aten.broadcast_tensors([f(3, 1), ROW, POINT]),
    aten.meshgrid([f(2), ROW]),
    aten.meshgrid.indexing([f(2), ROW, POINT], indexing="xy"),
    aten.repeat(X, [2, 1, 3]),
    aten.tile(CUBE, [2]),
    *(aten.repeat_interleave.self_int(X, 2, dim) for dim in (None, 0)),
    *each("narrow narrow_copy", X, 1, -3, 2),
    aten.narrow.Tensor(X, 1, tensor(-2), 2),
    aten.select.int(CUBE, 1, -1),
    aten.select_scatter(X, f(3), 1, -2),
    *each("split_with_sizes split_with_sizes_copy split.sizes", X, [1, 3], 1),
    *each("split.Tensor split_copy.Tensor", FIXED, 3, 1),
    aten.tensor_split.sections(X, 3, 1),
    *each("unbind.int unbind_copy.int", FIXED),
    aten.stack([X, X], -1),
    *(aten.hstack(parts) for parts in ([POINT, ROW], [X, X])),
    aten.column_stack([f(3), X]),
    aten.pad(X, [1, -1, 2, 0], "constant", 1),
    *(aten.pad(CUBE, [1, 2, 2, 0], mode) for mode in ("reflect", "replicate", "circular")),
    aten.pad(CUBE, [-1, 2], "circular"),
    *(aten.diag(x, -1) for x in (ROW, X)),
    aten.diag_embed(X),
    aten.diag_embed(X, 2, 2, 0),
]

CREATION = [
    *each("zeros_like ones_like zero", X),
    *each("new_zeros new_ones", X, [2, 3]),
    aten.full_like(X, 3),
    aten.new_full(X, [2], 1.5, dtype=torch.float64),
    *(aten.full([2, 3], x) for x in (True, 7, 2.5)),
    aten.scalar_tensor(2),
    aten.arange(5),
    aten.arange.start(0.5, 4),
    prims.iota(4, start=3, step=-2, dtype=torch.int32, device=CPU, requires_grad=False),
    *(aten.linspace(-2, 3.5, n) for n in (1, 6)),
    aten.linspace(0, 10, 4, dtype=torch.int64),
    aten.eye(3),
    aten.eye.m(2, 4, dtype=torch.int32),
    *each("hann_window hamming_window blackman_window bartlett_window", 1),
    *each("hann_window hamming_window blackman_window bartlett_window fft_fftfreq", 6),
    *each("hamming_window.periodic blackman_window.periodic bartlett_window.periodic", 7, False),
    aten.hamming_window.periodic_alpha(5, True, 0.6),
    aten.hamming_window.periodic_alpha_beta(5, True, 0.6, 0.3),
    *each("fft_fftfreq fft_rfftfreq", 7, 0.25),
    aten.hann_window.periodic(7, False, dtype=torch.float64),
    *(x for k in (-6, -1, 0, 2, 6) for x in each("tril_indices triu_indices", 4, 3, k)),
    aten.native_dropout_backward(X, MASK, 2),
    aten.dropout(X, 0.5, False),
    aten.native_dropout(X, 0.5, False),
]

ROWS, COLUMNS = tensor([[1], [0]]), tensor([2, -1, 0])
BAGS = f(5, 3), tensor([4, 1, 4, 0]), tensor([0, 2])
INDEXING = [
    *each("embedding_bag _embedding_bag", *BAGS, False, 1),
    *(
        aten.index.Tensor(IMAGE, at)
        for at in ([ROWS], [None, ROWS, COLUMNS], [ROWS, None, COLUMNS])
    ),
    aten._unsafe_index.Tensor(X, [None, CLASSES]),
    *each("index_put _index_put_impl _unsafe_index_put", CUBE, [ROWS, None, COLUMNS], f(3), True),
    aten.index_put(X, [None, CLASSES], POINT),
    aten._unsafe_index_put.hacked_twin(X, [tensor([2, 0])], ROW),
    aten.scatter.value(X, 1, CLASSES[:, None], 5),
    aten.masked_scatter(X, MASK, CUBE),
    aten.repeat_interleave.Tensor(CLASSES),
    *each("nonzero nonzero_numpy", MASK),
    *(aten.one_hot(CLASSES, n) for n in (-1, 6)),
    aten.max_unpool2d(f(2, 2, 2), tensor([0, 3, 9, 14]).view(2, 2).expand(2, 2, 2), [4, 4]),
    aten.max_unpool3d(
        f(1, 2, 1, 1, 2), tensor([0, 7, 5, 2]).view(1, 2, 1, 1, 2), [2, 2, 4], [2] * 3, [0] * 3
    ),
]

SIGNAL = f(2, 24)
LINEAR_ALGEBRA = [
    aten.matmul(X, f(4, 2)),
    aten.matmul(f(2, 3, 4, static=True), f(2, 4, 5, static=True)),
    aten.mv(X, ROW),
    aten.dot(ROW, ROW),
    aten.outer(f(3), ROW),
    aten.linear(CUBE, f(5, 4), f(5)),
    aten.linear(X, ROW),
    *(aten.addmm(f(2), X, f(4, 2), beta=beta, alpha=3) for beta in (0, 2)),
    aten.addmv(f(3), X, ROW),
    aten.baddbmm(f(5), CUBE, f(2, 4, 5)),
    aten.addbmm(f(5), CUBE, f(2, 4, 5), beta=2, alpha=3),
    aten.bilinear(CUBE, f(2, 3, 2), f(5, 4, 2), f(5)),
    aten.einsum("bij,bkj->bki", [CUBE, f(2, 5, 4)]),
    aten.einsum("...j,j,k", [CUBE, ROW, f(2)]),
    aten.einsum("ijk->ki", [CUBE]),
    aten._trilinear(X, f(5, 4, 2), f(3, 2), [1, 3], [0], [1, 2], [2, 3]),
    aten.linalg_cross(CUBE, f(1, 3, 4), dim=1),
    aten.stft(SIGNAL, 8, return_complex=True),
    aten.stft(f(24), 8, 3, 5, f(5), True, False, False, True),
    aten.stft.center(SIGNAL, 8, 4, 6, return_complex=True),
]

KERNEL, LINE, VOLUME = f(6, 2, 3, 2, static=True), f(2, 4, 7), f(1, 2, 4, 4, 4)
LINE_KERNEL, CUBE_KERNEL = f(4, 4, 2, static=True), f(2, 2, 2, 2, 2, static=True)
GEOMETRY = [2, 1], [1, 0], [1, 2]
CONVOLUTIONS = [
    *each("conv1d conv_transpose1d", LINE, LINE_KERNEL, ROW, [2]),
    *each("conv3d conv_transpose3d.input conv3d.padding", VOLUME, CUBE_KERNEL),
    aten.conv2d(f(4, 6, 6), KERNEL, f(6), [2], [1], [1], 2),
    aten.conv1d.padding(LINE, LINE_KERNEL, None, [1], "same", [3]),
    aten.conv2d.padding(IMAGE, KERNEL, None, [1, 1], "same", [1, 1], 2),
    aten.conv_transpose2d.input(f(1, 6, 3, 3), KERNEL, None, [2, 2], [1, 0], [1, 0], 2),
    aten._convolution(IMAGE, KERNEL, None, *GEOMETRY, False, [0, 0], 2, *[False] * 4),
    aten._convolution.deprecated(IMAGE, KERNEL, None, *GEOMETRY, False, [0, 0], 2, *[False] * 3),
    aten.convolution_backward(
        f(2, 6, 3, 4, static=True),
        FIXED_IMAGE,
        KERNEL,
        [6],
        *GEOMETRY,
        False,
        [0, 0],
        2,
        [True] * 3,
    ),
    aten.convolution_backward(
        FIXED_IMAGE, f(2, 6, 3, 4, static=True), KERNEL, [4], *GEOMETRY, True, [1, 0], 2, [True] * 3
    ),
    aten.conv_tbc(f(7, 2, 4), f(2, 4, 3, static=True), f(3), 1),
    aten.conv_tbc_backward(
        f(8, 2, 3, static=True), f(7, 2, 4, static=True), f(2, 4, 3, static=True), f(3), 1
    ),
    aten.adaptive_avg_pool1d(LINE, [1]),
    *each("adaptive_avg_pool1d adaptive_max_pool1d", f(2, 3, 4, static=True), [2]),
    *each("adaptive_avg_pool2d _adaptive_avg_pool2d adaptive_max_pool2d", FIXED_IMAGE, [3, 2]),
    aten.adaptive_avg_pool2d(IMAGE, [1, 1]),
    aten.upsample_nearest1d.vec(LINE, None, [1.5]),
    aten.upsample_nearest2d.vec(IMAGE, [7, 4], None),
    aten.upsample_nearest2d.vec(IMAGE, None, [2.0, 0.5]),
]

SCALES, ZEROS, CODES = (
    tensor([0.25, 0.5, 0.125]),
    tensor([1, -2, 0]),
    torch.arange(-6, 6).view(3, 4),
)
ONE_SCALE = tensor([0.25]), tensor([1]).int()
BYTES, GROUPS = (-4, 5, torch.int8), (SCALES[:, None].repeat(1, 2), ZEROS[:, None].repeat(1, 2))
QUANTIZATION = [
    *each(
        "fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine_cachemask",
        X,
        0.25,
        1,
        -4,
        5,
    ),
    aten.fake_quantize_per_tensor_affine.tensor_qparams(X, *ONE_SCALE, -4, 5),
    aten._fake_quantize_per_tensor_affine_cachemask_tensor_qparams(
        X, *ONE_SCALE, tensor([1]), -4, 5
    ),
    *each(
        "fake_quantize_per_channel_affine fake_quantize_per_channel_affine_cachemask",
        X,
        SCALES,
        ZEROS.int(),
        0,
        -4,
        5,
    ),
    quantized_decomposed.quantize_per_tensor(X, 0.25, 1, *BYTES),
    quantized_decomposed.quantize_per_channel(X, SCALES, ZEROS, 0, *BYTES),
    quantized_decomposed.quantize_per_channel_group(FIXED, *GROUPS, *BYTES, 2),
    quantized_decomposed.dequantize_per_tensor(CODES.char(), 0.25, 1, -8, 7, torch.int8),
    quantized_decomposed.dequantize_per_channel(CODES.char(), SCALES, ZEROS, 0, -8, 7, torch.int8),
    quantized_decomposed.dequantize_per_channel_group(
        CODES.char(), *GROUPS, -8, 7, torch.int8, 2, torch.float32
    ),
]

# The pass keeps these whole, since their formulas call ops that torch-mlir lacks.
SEGMENTS = "max min prod sum mean".split()
KEPT_WHOLE = [
    aten.histogram.bins_tensor(X, tensor([-1, 0, 0.25, 2]), weight=X, density=True),
    *(aten.histogram.bin_ct(X, 5, range=limits) for limits in (None, [-1.0, 0.5])),
    *each("_histogramdd_bin_edges _histogramdd_from_bin_cts", f(9, 2, static=True), [2, 3]),
    aten._histogramdd_from_bin_tensors(f(9, 2, static=True), [tensor([-1.0, 0, 1])] * 2),
    aten.kaiser_window(5),
    aten.kaiser_window.periodic(1, False),
    aten.kaiser_window.beta(6, False, 3),
    *(aten.segment_reduce(X, kind, lengths=tensor([2, 0, 1])) for kind in SEGMENTS),
    aten.segment_reduce(CUBE, "mean", offsets=tensor([[1, 1, 3], [0, 1, 2]]), axis=1, initial=2),
    *each("linalg_det linalg_slogdet", f(2, 3, 3)),
    *each("fft_fft fft_ifft fft_rfft", f(3, 6, static=True)),
    *each("fft_fft fft_ifft fft_rfft", X, 4, 0, "ortho"),
    aten.fft_ifft(X, 2, 1, "forward"),
    *each("fft_fftn fft_ifftn fft_rfftn fft_irfftn", FIXED, [4, -1], [1, 0], "ortho"),
    *each("fft_fft2 fft_ifft2 fft_rfft2 fft_irfft2 fft_irfft", FIXED),
    *each("fft_fftshift fft_ifftshift", X),
    *(aten.linalg_norm(CUBE, p, [2, 1]) for p in (2, -2)),
    aten.embedding_bag.padding_idx(*BAGS, False, 1, False, None, False, -1),
]

FAMILIES = {
    "activations": ACTIVATIONS,
    "arithmetic": ARITHMETIC,
    "reductions": REDUCTIONS,
    "normalization": NORMALIZATION,
    "losses": LOSSES,
    "shapes": SHAPES,
    "creation": CREATION,
    "indexing": INDEXING,
    "linear_algebra": LINEAR_ALGEBRA,
    "convolutions": CONVOLUTIONS,
    "quantization": QUANTIZATION,
}

# Each with the mean and the deviation of its first result, or None if that is not initialised.
MANY = 20_000
ONES, QUARTERS = torch.ones(MANY), torch.full((MANY,), 0.25)
UNIT, COIN = (0.5, 12**-0.5), (0.25, 0.1875**0.5)
RANDOM = [
    (aten.empty_like(ONES), None),
    (aten.new_empty(ONES, [2]), None),
    (aten.new_empty_strided(ONES, [2], [1]), None),
    (aten.empty_strided([2], [1]), None),
    (aten.rand([MANY]), UNIT),
    (aten.rand.generator([MANY], generator=None), UNIT),
    (aten.rand_like(ONES), UNIT),
    (aten.randn([MANY]), (0, 1)),
    (aten.randn.generator([MANY], generator=None), (0, 1)),
    (aten.randn_like(ONES, dtype=torch.bfloat16), (0, 1)),
    (aten.normal_functional(ONES, 3, 2), (3, 2)),
    (aten.exponential(ONES, 4), (0.25, 0.25)),
    (aten.randint(3, [MANY]), (1, (2 / 3) ** 0.5)),
    (aten.randint.low(-2, 0, [MANY]), (-1.5, 0.5)),
    (aten.random(ONES.char()), (63.5, 36.95)),
    (aten.bernoulli(QUARTERS), COIN),
    (aten.bernoulli.p(ONES, 0.25), COIN),
    (aten.bernoulli.Tensor(ONES, QUARTERS), COIN),
    (valsem.aten.bernoulli.float(ONES, 0.25, None, reference=lambda x, p, _: x.bernoulli(p)), COIN),
    (aten.dropout(QUARTERS, 0.75, True), COIN),
    (aten.native_dropout(QUARTERS, 0.75, True), COIN),
    (aten.rrelu(-ONES, 0, 1, True), (-0.5, 12**-0.5)),
]
