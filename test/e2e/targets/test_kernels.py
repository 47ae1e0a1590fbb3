"""The CPU back end at the sizes where its loops change shape: tails, tiles, blocks and threads."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import tallow
from harness import assert_agrees, check

TARGETS = ["avx512", "avx2", "neon", "generic"]


def compile_for(target, model, args, dynamic_shapes=None):
    """Code with another CPU's vectors and tiles, which LLVM then fits to this one."""
    text = tallow.export_mlir(model, args, dynamic_shapes=dynamic_shapes)
    text = tallow.run_pipeline(text, "tallow-torch-to-linalg-pipeline")
    assert "module {" in text
    return tallow.compile_mlir(
        text.replace("module {", f'module attributes {{tallow.target = "{target}"}} {{', 1)
    )


def small_integers(*shape):
    """Their matmuls and sums are exact, so any order of summation gives the same bits."""
    return torch.randint(-3, 4, shape).float()


class Matmuls(nn.Module):
    def __init__(self, shapes):
        super().__init__()
        self.weights = nn.ParameterList(small_integers(n, k) for _, k, n in shapes)

    def forward(self, *inputs):
        return tuple(F.linear(x, w) + 1 for x, w in zip(inputs, self.weights, strict=True))


@pytest.mark.parametrize("target", TARGETS)
def test_matmuls_around_the_tile_sizes(target):
    shapes = [(1, 5, 130), (2, 64, 33), (5, 1, 3), (7, 3, 17), (13, 9, 64), (277, 31, 65)]
    shapes += [(1, 132, 70), (4, 1028, 20), (150, 20, 24), (300, 70, 600), (1, 40, 90), (3, 8, 7)]
    inputs = tuple(small_integers(m, k) for m, k, _ in shapes)
    model = Matmuls(shapes)
    assert_agrees(compile_for(target, model, inputs), model, *inputs, exact=True)


@pytest.mark.parametrize("target", TARGETS)
def test_one_matmul_serves_all_sizes(target):
    def f(a, b):
        return a @ b + 1

    b, m, k, n = (Dim(name) for name in "bmkn")
    example = small_integers(2, 3, 4), small_integers(2, 4, 5)
    compiled = compile_for(target, f, example, ({0: b, 1: m, 2: k}, {0: b, 1: k, 2: n}))
    sizes = random.Random(0)
    for rows in [*range(1, 15), 300]:
        depth, columns = sizes.choice([0, 1, 3, 4, 7, 65]), sizes.choice([1, 7, 16, 17, 63, 130])
        inputs = small_integers(3, rows, depth), small_integers(3, depth, columns)
        assert_agrees(compiled, f, *inputs, exact=True)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.float64])
def test_a_weight_is_stored_once_for_all_its_readers(dtype, tmp_path):
    weight = small_integers(1000, 72).to(dtype)

    def f(ids, many):
        one = F.linear(F.embedding(ids, weight)[:1] / 8, weight)
        return one, F.linear(many, weight), weight[ids[0]], many[0] * weight[990:]

    args = torch.tensor([999, 0, 17]), small_integers(20, 72).to(dtype)
    check(f, *args, exact=True).save(tmp_path)
    (stored,) = tmp_path.glob("*.safetensors")
    assert stored.stat().st_size < 1.05 * weight.nbytes


@pytest.mark.parametrize("target", ["avx512", "neon"])
def test_rows_and_convolutions_with_other_vector_widths(target):
    model = nn.Sequential(
        nn.Conv2d(3, 20, 3, padding=1), nn.MaxPool2d(2), nn.LayerNorm(9), nn.Softmax(-1)
    )
    x = torch.randn(2, 3, 13, 18)
    assert_agrees(compile_for(target, model, (x,)), model, x)


class Convolutions(nn.Module):
    """All of them have the channels and the window for Winograd's method."""

    def __init__(self, draw):
        super().__init__()
        shapes = [(16, 16), (83, 16), (24, 19)]
        self.filters = nn.ParameterList(draw(*channels, 3, 3) for channels in shapes)

    def forward(self, x, y):
        first = F.conv2d(x, self.filters[0], padding=1).relu()
        wide = F.conv2d(first, self.filters[1], padding=(2, 0))
        return wide, F.conv2d(y, self.filters[2]).transpose(1, 3) * 2, first + x


@pytest.mark.parametrize("target", ["avx512", "avx2"])
def test_winograd_patches_cover_odd_and_even_sides(target):
    model = Convolutions(small_integers)
    example = small_integers(2, 16, 9, 14), small_integers(1, 19, 25, 12)
    assert_agrees(compile_for(target, model, example), model, *example, exact=True)


def test_winograd_serves_all_sizes_and_keeps_infinities():
    model = Convolutions(small_integers)
    sizes = {0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}
    example = small_integers(2, 16, 9, 14), small_integers(3, 19, 25, 12)
    spoiled = [x.clone() for x in example]
    spoiled[0][1, 3, 8, 13] = spoiled[1][0, 4, 7, 6] = torch.inf
    spoiled[1][2, 18, 20, 1], spoiled[1][1, 0, 0, 0] = -torch.inf, torch.nan
    others = [(small_integers(2, 16, n, 8 - n), small_integers(2, 19, 4, n + 2)) for n in (2, 3, 4)]
    check(model, *example, dynamic_shapes=(sizes, sizes), also=[spoiled, *others], exact=True)


@pytest.mark.parametrize("huge", [1e3, 1e5, 1e8, 1e30])
def test_winograd_keeps_a_huge_value_out_of_other_results(huge):
    model = nn.ModuleList(nn.Conv2d(19, 35, 3, padding=1) for _ in range(4)).requires_grad_(False)
    model[0].weight[:, :, 2] = 0
    model[1].weight[3, 18, 1, 1] = model[1].weight[34, 0, 0, 2] = huge
    model[2].weight *= torch.rand(35, 19, 3, 3) < 0.1
    nn.init.dirac_(model[3].weight)
    x = torch.randn(5, 19, 9, 12).relu()
    x[1, :, 4, 5], x[2, 18, 3, 6], x[3, :, 5:] = huge, -huge, x[3, :, 5:] * huge
    x[4] = 0
    x[4, 7, 2, 2] = huge
    x[:, [0, 18]] *= huge < 1e19  # Else a huge tap and a huge input would overflow.
    results = tallow.compile(lambda x: [layer(x) for layer in model], (x,))(x)
    for layer, actual in zip(model.double(), results, strict=True):
        terms = F.conv2d(x.double().abs(), layer.weight.abs(), layer.bias.abs(), padding=1)
        assert ((actual - layer(x.double())).abs() <= 2e-5 * terms).all()


@pytest.mark.parametrize("channels", [64, 256])
def test_winograd_is_as_accurate_as_the_plain_sum(channels):
    convolution = nn.Conv2d(channels, 32, 3, padding=1)
    x = torch.randn(1, channels, 16, 16).relu()
    with torch.no_grad():
        plain = tallow.compile(
            lambda x, w, b: F.conv2d(x, w, b, padding=1), (x, *convolution.parameters())
        )
        results = tallow.compile(convolution, (x,))(x), plain(x, *convolution.parameters())
        exact = convolution.double()(x.double())
    winograd_error, plain_error = ((y - exact).norm() for y in results)
    assert winograd_error <= plain_error


def test_transposes_of_every_width_and_with_ragged_blocks():
    def f(x, image):
        moved = [y.t().contiguous() for y in (x, x.double(), x.half(), x.bfloat16(), x.long())]
        return *moved, (x > 0).t().contiguous(), image.permute(0, 2, 3, 1) + 1, image.mT * 2

    example = torch.randn(41, 70) * 9, torch.randn(2, 11, 9, 13)
    check(f, *example, exact=True)
    others = [(torch.randn(m, n), example[1]) for m, n in [(2, 129), (64, 32), (33, 3)]]
    check(f, *example, dynamic_shapes=({0: Dim.AUTO, 1: Dim.AUTO}, None), also=others, exact=True)


def test_epilogues_follow_reshapes_and_transposes():
    def f(x, w, residual):
        heads = (x @ w).view(2, 9, 3, 8)
        split = heads.transpose(1, 2).relu()
        twice = (x @ (w + 1)).double()
        return split, (twice * twice).flatten(), ((x @ (w - 1)) + residual).transpose(0, 2) > 0

    check(f, small_integers(2, 9, 5), small_integers(5, 24), small_integers(9, 1))


def test_matmuls_in_double_precision_and_with_transposed_operands():
    def f(a, b):
        return a.double() @ b.double(), b.t() @ a.t(), a @ b[:, 0], a[:1] @ b, a[:, ::2] @ b[::2]

    check(f, small_integers(19, 22), small_integers(22, 37))


def test_channels_stay_right_between_convolutions():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Conv2d(3, 20, 5, stride=2, padding=2)
            self.depthwise = nn.Conv2d(20, 20, 3, padding=2, dilation=2, groups=20)
            self.grouped = nn.Conv2d(40, 12, (1, 3), padding=(0, 1), groups=4)
            self.norm = nn.GroupNorm(2, 12)

        def forward(self, x):
            x = self.stem(x).relu()
            y = self.depthwise(x) * x.mean((2, 3), keepdim=True)
            z = self.norm(self.grouped(torch.cat([x, y], 1)))
            return y, z.flatten(2).transpose(1, 2) * 2, x[:, 3:9, ::2].softmax(1), x.argmax(1)

    sizes = {0: Dim.AUTO, 2: Dim.AUTO, 3: Dim.AUTO}
    check(Net(), torch.randn(2, 3, 21, 14))
    check(
        Net(),
        torch.randn(2, 3, 21, 14),
        dynamic_shapes=(sizes,),
        also=[(torch.randn(3, 3, 9, 40),)],
    )


def test_every_length_of_tail():
    def f(x, keep):
        padded = F.pad(x, (3, 2), value=7.0)
        return padded, x.sum(-1), x.amax(-1), x.sum(0), (x * keep).half(), keep.sum(-1), x.flip(1)

    n = Dim("n")
    inputs = [(small_integers(3, k), torch.rand(3, k) < 0.5) for k in [*range(2, 42), 5000]]
    check(f, *inputs[5], dynamic_shapes=({1: n}, {1: n}), also=inputs)


def test_tiles_within_lines_of_pixels():
    filters = small_integers(40, 2, 3, 5), small_integers(20, 4, 7)

    def f(x):
        grouped = F.conv2d(x, filters[0], stride=(1, 2), padding=2, groups=2)
        return grouped.relu(), F.conv1d(x[:, :, 0], filters[1], padding=6, dilation=2) + 1

    sizes = [(2, 3, 101), (1, 2, 3), (3, 5, 16), (2, 2, 700)]
    first, *others = [(small_integers(n, 4, *sides),) for n, *sides in sizes]
    check(f, *first, exact=True)
    dims = dict.fromkeys((0, 2, 3), Dim.DYNAMIC)
    check(f, *first, dynamic_shapes=(dims,), also=others, exact=True)


def test_positions_among_dynamic_sizes():
    """Each kernel divides by a size, in vectors or for a run of short rows."""

    def f(x):
        framed = F.pad(x, (0, 0, 1, 2, 2, 1))
        return framed, x[..., 0].transpose(1, 2).flatten() + 1, x[:, 1:].flatten(0, 1).sum(1)

    sizes = [(2, 3, 5), (1, 2, 1), (3, 2, 821), (2, 1025, 2), (7, 64, 64), (2, 4, 4099)]
    first, *others = [(small_integers(*size, 5),) for size in sizes]
    dims = dict.fromkeys(range(3), Dim.DYNAMIC)
    check(f, *first, dynamic_shapes=(dims,), also=others, exact=True)


def test_long_sums_keep_their_accuracy(each_target):
    def f(x):
        return x.sum(), x.view(-1, 3).sum(0), x.view(3, -1).mean(1), x.view(3, -1).amax(1)

    x = torch.rand(3_000_009) + 1000
    for got, want in zip(tallow.compile(f, (x,))(x), f(x.double()), strict=True):
        torch.testing.assert_close(got.double(), want, rtol=2e-7, atol=0)


def test_rows_that_are_passed_over_several_times():
    def f(x, y):
        centred = x - x.mean((1, 2), keepdim=True)
        scaled = centred.exp() / centred.exp().sum((1, 2), keepdim=True)
        return scaled, (x + y).log_softmax(1), (y * 2).logsumexp(-1), x - x.amax(), x.var(-1)

    check(f, torch.randn(5, 7, 33), torch.randn(7, 33))


def test_a_long_chain_is_split_into_several_kernels():
    def f(x):
        for i in range(150):
            x = (x + x.roll(1, 1) if i % 10 == 0 else x * 0.75 + 0.125).clamp(-2, 2)
        return x

    check(f, torch.randn(3, 17))


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_any_number_of_threads_gives_the_same_bits(threads):
    model = nn.Sequential(nn.Linear(64, 200), nn.GELU(), nn.LayerNorm(200), nn.Softmax(0))
    x = torch.randn(301, 64)
    compiled = check(model, x)
    expected, before = compiled(x), torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        assert torch.equal(compiled(x), expected)
    finally:
        torch.set_num_threads(before)


def test_a_failed_check_on_another_thread_is_reported():
    table = nn.Embedding(10, 64)
    ids = torch.zeros(20_000, dtype=torch.int64)
    compiled = check(table, ids)
    for position in (0, -1):
        bad = ids.clone()
        bad[position] = 10
        with pytest.raises(tallow.ExecutionError, match="out of"):
            compiled(bad)
    assert_agrees(compiled, table, ids)


def test_threads_share_the_rows_of_sorts_scans_and_scatters():
    def f(x, index):
        order = x.argsort(stable=True)
        return order, x.topk(7)[0], x.cumsum(1), x.cummax(1)[1], x.scatter_add(1, index, x)

    def inputs(rows):
        return torch.randint(-99, 99, (rows, 301)).float(), torch.randint(301, (rows, 301))

    shapes = [{0: Dim("rows")}] * 2
    compiled = check(f, *inputs(203), dynamic_shapes=shapes, also=[inputs(1)], exact=True)
    x, index = inputs(203)
    index[-1, -1] = 301
    with pytest.raises(tallow.ExecutionError, match="out of"):
        compiled(x, index)


def attend(q, k, v, bias):
    return (q @ k.transpose(-1, -2) * 0.25 + bias).softmax(-1) @ v


@pytest.mark.parametrize(
    ("rows", "dtype"), [(7, torch.float32), (64, torch.float16), (101, torch.float32)]
)
def test_attention_in_blocks_of_rows(rows, dtype):
    def f(q, k, v, bias):
        grouped = F.scaled_dot_product_attention(q, k[:, :2], v[:, :2], enable_gqa=True)
        return attend(q, k, v, bias).transpose(1, 2).flatten(2), grouped

    sizes = [(2, 4, rows, 8), (2, 4, 45, 8), (2, 4, 45, 20), (4, rows, 45)]
    check(f, *(torch.randn(size, dtype=dtype) for size in sizes))


def test_attention_of_any_length():
    def inputs(rows, keys):
        return (*map(torch.randn, [(3, rows, 8), (3, keys, 8), (3, keys, 20), (rows, keys)]),)

    m, n = Dim("m"), Dim("n")
    others = [inputs(rows, keys) for rows, keys in [(1, 1), (24, 16), (25, 3), (130, 257)]]
    check(attend, *inputs(5, 9), dynamic_shapes=({1: m}, {1: n}, {1: n}, {0: m, 1: n}), also=others)


@pytest.mark.parametrize("target", TARGETS)
def test_masked_attention_with_other_tiles(target):
    def inputs(rows, keys):
        band = torch.full((rows, keys), -torch.inf).triu(70)
        return *map(torch.randn, [(2, rows, 10), (2, keys, 10), (2, keys, 37)]), band

    m, n = Dim("m"), Dim("n")
    compiled = compile_for(target, attend, inputs(5, 9), ({1: m}, {1: n}, {1: n}, {0: m, 1: n}))
    for sizes in [(1, 1), (13, 47), (230, 333)]:
        assert_agrees(compiled, attend, *inputs(*sizes))


def test_matmuls_whose_rows_are_mixed_are_not_taken_for_attention():
    def f(q, k, v):
        def scores(scale):
            return (q * scale) @ k.transpose(-1, -2)

        return (
            scores(1).softmax(-2) @ v,
            scores(2).transpose(-1, -2).softmax(-1) @ v,
            scores(3).softmax(-1).transpose(-1, -2) @ v,
            scores(4).view(2, 24, 96).softmax(-1).view(2, 48, 48) @ v,
            scores(5).flip(1).softmax(-1) @ v,
            (scores(6).softmax(-1).view(4, 24, 48) @ v.repeat(2, 1, 1)).view(2, 48, 8),
        )

    check(f, *torch.randn(3, 2, 48, 8).mul(0.3))


def test_deep_matmuls_are_as_accurate_as_eager(each_target):
    def f(a, b, image, filters):
        return a @ b, F.conv2d(image, filters), F.conv2d(image[:, :90], filters[:, :90])

    args = tuple(map(torch.randn, [(13, 8195), (8195, 40), (1, 515, 8, 8), (24, 515, 3, 3)]))
    exact = f(*(x.double() for x in args))
    for ours, eager, truth in zip(tallow.compile(f, args)(*args), f(*args), exact, strict=True):
        assert (ours - truth).std() < 2 * (eager - truth).std()


def test_causal_attention_skips_only_what_is_masked():
    def f(q, k, v):
        return F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)

    def inputs(queries, keys):
        return torch.randn(2, 4, queries, 8), torch.randn(2, 2, keys, 8), torch.randn(2, 2, keys, 8)

    check(f, *inputs(96, 96))
    check(f, *inputs(450, 450))
    queries, keys = {2: Dim("queries")}, {2: Dim("keys")}
    others = [inputs(*sizes) for sizes in [(2, 2), (33, 33), (70, 31), (50, 301), (300, 300)]]
    check(f, *inputs(5, 7), dynamic_shapes=(queries, keys, keys), also=others)


def test_softmax_keeps_its_subnormal_shares():
    x = torch.stack([torch.zeros(2200), torch.linspace(-110, 0, 2200)], 1)
    shares = tallow.compile(lambda x: x.softmax(1), (x,))(x)
    torch.testing.assert_close(shares, x.double().softmax(1).float(), rtol=4e-7, atol=2e-45)


def test_large_reductions_in_parts():
    def f(x, v):
        flat = x.flatten()
        totals = x.sum(), flat[:-1].sum(), x.view(2, -1).sum(1), x.long().sum(), (x * x).sum()
        extremes = flat.max(), x.half().amin(), (x > 2).any(), x.view(3, 344, 520).amax((0, 1))
        return *totals, *extremes, x.sum(0), v @ x

    x = small_integers(1032, 520)
    spoiled = x.clone()
    spoiled[700, 3] = torch.nan
    v = small_integers(1, 1032)
    check(f, x, v, exact=True)
    check(lambda x: (x.max(), x.amin(0)), spoiled, exact=True)
