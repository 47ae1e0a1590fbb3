"""The graphs that PyTorch traces for CUDA tensors give the values of eager on the CPU."""

import functools
import math

import pytest
import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import tallow
from architectures import build
from conformance.cuda_tensors import GPU, tracing_on_cuda
from conformance.training import step
from harness import Net, check, check_training
from routes import both_routes, compile_by
from tallow.dynamo import regions, tallow_backend
from tallow.importer.analysis.nodes import op_name

aten, attend = torch.ops.aten, functional.scaled_dot_product_attention
F16, sweep = torch.float16, pytest.mark.sweep


@pytest.fixture(autouse=True)
def devices():
    with tracing_on_cuda() as wanted:
        yield wanted


@pytest.fixture
def traced_ops(monkeypatch):
    """Those in the graphs that `torch.compile` hands over, forward and backward."""
    names = set()

    def record(module, compiler):
        names.update(op_name(node.target).removeprefix("aten.") for node in module.graph.nodes)
        return regions.compile_regions(module, compiler)

    monkeypatch.setattr(tallow.dynamo, "compile_regions", record)
    return names


def leaves(*shapes, dtype=torch.float32):
    return [torch.randn(shape, dtype=dtype, requires_grad=True) for shape in shapes]


def compiled(function, **options):
    torch.compiler.reset()
    return torch.compile(function, backend=tallow_backend, fullgraph=True, **options)


def assert_same_step(function, reference, *args):
    """Where the CPU has another algorithm, which rounds to float16 at other steps."""
    tolerance = 2 * torch.finfo(F16).eps if args[0].dtype is F16 else 1e-5
    assert_close(
        step(function, args, {}), step(reference, args, {}), atol=tolerance, rtol=tolerance
    )


# Attention.


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=sweep)])
def test_flash_attention(traced_ops, dynamic):
    """A head of 12 is padded to 16. The view needs the strides of CUDA's result."""

    def f(query, key, value):
        query, key, value = (x.transpose(1, 2) for x in (query, key, value))
        return attend(query, key, value, is_causal=True, enable_gqa=True).transpose(1, 2).flatten(2)

    own = compiled(f, dynamic=dynamic)
    for rows in (5, 7)[: 1 + dynamic]:
        assert_same_step(own, f, *leaves((2, rows, 4, 12), *[(2, rows, 2, 12)] * 2, dtype=F16))
    assert "_scaled_dot_product_flash_attention_backward" in traced_ops


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=sweep)])
def test_efficient_attention(traced_ops, dynamic):
    def f(query, key, value, bias, mask):
        return (
            attend(query, key, value, is_causal=True),
            attend(query, key, value, mask, scale=0.3),
            attend(query, key, value, bias),
        )

    def operands(rows):
        mask = torch.rand(rows, 7) < 0.6
        mask[1] = False
        return *leaves((3, 2, rows, 8), (3, 2, 7, 8), (3, 2, 7, 4), (2, rows, 7)), mask

    check_training(f, *operands(5), dynamic=dynamic, also=[operands(37)] * dynamic)
    assert "_scaled_dot_product_efficient_attention_backward" in traced_ops


def test_cudnn_attention(traced_ops):
    def f(query, key, mask):
        with sdpa_kernel([SDPBackend.CUDNN_ATTENTION, SDPBackend.MATH]):
            return attend(query, key, key * 2, mask)

    operands = leaves((2, 2, 5, 8), (2, 2, 7, 8), dtype=F16)
    assert_same_step(compiled(f), f, *operands, torch.randn(5, 7).half())
    assert "_scaled_dot_product_cudnn_attention_backward" in traced_ops


@pytest.mark.parametrize(
    "dtype", [torch.float32, pytest.param(F16, marks=sweep)], ids=["efficient", "flash"]
)
def test_both_passes_of_attention_drop_the_same_weights(dtype):
    """Where the values are the identity, the result shows which weights were kept."""
    query, key = leaves((2, 3, 32, 32), (2, 3, 32, 32), dtype=dtype)
    operands = query, key, torch.eye(32, dtype=dtype).repeat(2, 3, 1, 1).requires_grad_()
    f = compiled(functools.partial(attend, dropout_p=0.25, scale=0.1))
    actual, again = step(f, operands, {}), f(*operands)
    kept = actual["returned"] != 0

    def reference(query, key, value):
        weights = (query.float() @ key.float().mT * 0.1).softmax(-1) * kept / 0.75
        return (weights @ value.float()).to(dtype)

    assert_close(actual, step(reference, operands, {}), atol=2e-3, rtol=2e-3)
    assert abs(kept.float().mean() - 0.75) < 0.02
    for other in (again != 0, *(kept.roll(1, dim) for dim in range(4))):
        assert abs((kept == other).float().mean() - (0.75**2 + 0.25**2)) < 0.03


@sweep
def test_attention_ops_that_are_called_directly():
    """Their causal masks start from the bottom right, and their logsumexps differ in layout."""
    distances = torch.arange(7) - torch.arange(5)[:, None] - 2

    def f(q, k):
        rows_first = q.transpose(1, 2), k.transpose(1, 2), k.transpose(1, 2)
        flash = aten._scaled_dot_product_flash_attention(q, k, k, is_causal=True)
        efficient = aten._efficient_attention_forward(*rows_first, *[None] * 5, 0.0, 2, True)
        window = {"window_size_left": 2, "window_size_right": 1}
        band = aten._flash_attention_forward(
            *rows_first, None, None, 5, 7, 0.0, False, False, **window
        )
        cudnn = aten._scaled_dot_product_cudnn_attention(q, k, k, None, True)
        sums = flash[1], efficient[1], cudnn[1]
        return flash[0], efficient[0].transpose(1, 2), band[0].transpose(1, 2), sums

    def reference(q, k):
        scores = (q @ k.mT / math.sqrt(8)).detach()
        sums = scores.masked_fill(distances > 0, -math.inf).logsumexp(-1)
        sums = sums, functional.pad(sums, (0, 27), value=math.inf), scores.logsumexp(-1, True)
        causal = attend(q, k, k, distances <= 0)
        return causal, causal.clone(), attend(q, k, k, (distances >= -2) & (distances <= 1)), sums

    assert_same_step(compiled(f), reference, *leaves((2, 2, 5, 8), (2, 2, 7, 8)))


def test_packed_sequences_are_refused():
    def f(x, starts):
        return aten._flash_attention_forward(x, x, x, starts, starts, 3, 3, 0.0, False, False)[0]

    with pytest.raises(tallow.CompileError, match="_flash_attention_forward"):
        tallow.compile(f, (torch.randn(5, 2, 8).half(), torch.tensor([0, 2, 5]).int()))


# Other layers.


@pytest.mark.parametrize("dtype", [F16, pytest.param(torch.float32, marks=sweep)], ids=str)
def test_norms(traced_ops, dtype):
    norms = nn.ModuleList(
        [
            *(nn.BatchNorm2d(4), nn.BatchNorm2d(4).eval(), nn.BatchNorm2d(4).to(dtype).eval()),
            *(x.to(dtype) for x in (nn.LayerNorm(5), nn.RMSNorm(5), nn.GroupNorm(2, 4))),
            nn.InstanceNorm2d(4, affine=True).to(dtype),
        ]
    )
    model = Net(lambda self, x: [norm(x) for norm in self.norms], norms=norms)
    check_training(model, *leaves((3, 4, 2, 5), dtype=dtype))
    assert "_fused_rms_norm_backward" in traced_ops


def test_the_statistics_of_norms_are_cudas():
    def f(x, mean, variance):
        batch = aten._native_batch_norm_legit_no_training(x, None, None, mean, variance, 0.1, 0.5)
        return aten.native_layer_norm(x, [3], None, None, 0.5)[1:], batch[1:]

    x, mean, variance = torch.randn(2, 3).half(), torch.randn(3).half(), torch.rand(3).half()
    of_rows = aten.native_layer_norm(x.float(), [3], None, None, 0.5)[1:]
    expected = of_rows, (mean.float(), (variance.float() + 0.5).rsqrt())
    assert_close(tallow.compile(f, (x, mean, variance))(x, mean, variance), expected)


def test_cells(traced_ops):
    def f(self, x, h):
        first, c = self.lstm(x, (h, h * 2))
        return self.lstm(x, (first, c))[1], self.gru(x, first), self.plain(x, h)

    model = Net(f, lstm=nn.LSTMCell(3, 4), gru=nn.GRUCell(3, 4), plain=nn.GRUCell(3, 4, False))
    operands = leaves((2, 3), (2, 4))
    check(model, *(x.detach() for x in operands))
    check_training(model, *operands)
    assert {"_thnn_fused_lstm_cell_backward_impl", "_thnn_fused_gru_cell_backward"} <= traced_ops


@sweep
def test_cudnn_rnn():
    def f(x, h, c, *weights):
        options = 2, 4, 0, 1, True, 0.0, False, True, [], None
        return aten._cudnn_rnn(x, weights, 4, None, h, c, *options)[:3]

    layer = nn.LSTM(3, 4, batch_first=True, bidirectional=True).requires_grad_(False)
    x, h, c = torch.randn(2, 5, 3), torch.randn(2, 2, 4), torch.randn(2, 2, 4)
    operands, (output, state) = (x, h, c, *layer.parameters()), layer(x, (h, c))
    assert_close(tallow.compile(f, operands)(*operands), (output, *state))
    assert_close(compiled(f)(*operands), (output, *state))


@sweep
def test_bags_samplers_and_log_sigmoid(traced_ops):
    def f(table, scales, image, grid, indices, offsets):
        bag = functools.partial(functional.embedding_bag, indices, table, offsets)
        bags = [bag(mode=mode, include_last_offset=mode == "max") for mode in ("mean", "max")]
        sampled = functional.grid_sample(image, grid, align_corners=True)
        return (
            bags,
            bag(mode="sum", per_sample_weights=scales),
            sampled,
            functional.logsigmoid(grid),
        )

    operands = leaves((6, 3), (5,), (1, 2, 3, 3), (1, 2, 2, 2))
    indices = torch.tensor([4, 0, 4, 2, 5]), torch.tensor([0, 2, 2, 5])
    check(f, *(x.detach() for x in operands), *indices)
    check_training(f, *operands, *indices)
    assert "log_sigmoid_backward" in traced_ops


def test_the_side_results_of_bags_are_cudas():
    operands = torch.randn(6, 3), torch.tensor([4, 0, 4, 2, 5]), torch.tensor([0, 2, 2])
    _, *rest = tallow.compile(torch.embedding_bag, operands)(*operands)
    assert [x.tolist() for x in rest] == [[0, 0, 2, 2, 2], [2, 0, 3], []]


def test_a_histogram_of_integers():
    """Mixtures of experts count their tokens so."""
    ids = torch.randint(-1, 9, (50,), dtype=torch.int32)
    counts = tallow.compile(lambda x: x.histc(8, 0, 7), (ids,))(ids)
    assert_close(counts, (ids == torch.arange(8)[:, None]).sum(1, dtype=torch.int32))


def test_unique_rows():
    def f(x):
        return x.unique(dim=0), *x.unique_consecutive(dim=0, return_counts=True)

    x = torch.tensor([[2, 1], [0, 3], [0, 3], [2, 1]])
    found = [y.tolist() for y in tallow.compile(f, (x,))(x)]
    assert found == [[[0, 3], [2, 1]], [[2, 1], [0, 3], [2, 1]], [1, 2, 1]]


def test_dropout(traced_ops):
    x = torch.ones(64, 64, requires_grad=True)
    y = compiled(nn.Dropout(0.25))(x)
    assert_close(torch.autograd.grad(y.sum(), x)[0], y)
    assert_close(y.unique(), torch.tensor([0, 4 / 3]))
    assert abs(y.mean() - 1) < 0.04
    assert "native_dropout" in traced_ops


@both_routes
def test_a_matmul_may_give_a_wider_dtype(route):
    def f(x):
        return torch.mm(x, x.t(), out_dtype=torch.float32)

    x = torch.randn(3, 5).bfloat16()
    assert_close(compile_by(route, f, x, fullgraph=True)(x), x.float() @ x.float().t())


def test_each_result_goes_to_its_own_device(devices):
    def f(x):
        return x * torch.tensor(2.0), torch.arange(3) + 1, x.sum().cpu()

    x = torch.randn(3)
    assert_close(compiled(f)(x), f(x))
    assert sorted(map(str, devices)) == ["cpu", "cpu", str(GPU)]


# Autocast.


def cast_ops(x):
    half, image = x @ x.t(), (x.t() @ x)[None, None]
    return {
        "product": half,
        "softmax": half.softmax(-1),
        "sums": (half.sum(0), half.mean(0), half.std(), half.cumsum(0), torch.linalg.norm(half)),
        "powers": (half.square(), half.exp(), torch.special.expm1(half), half.tanh()),
        "norms": (functional.layer_norm(half, (4,)), functional.normalize(half)),
        "loss": functional.cross_entropy(half, half.softmax(-1)),
        "convolution": functional.conv2d(image, x[None, None, :3, :3], padding="same"),
        "nearest": functional.interpolate(image, scale_factor=2),
        "bilinear": functional.interpolate(image, scale_factor=2, mode="bilinear"),
        "attention": attend(*[x[None, None]] * 3),
        "inner": torch.inner(x, x),
    }


@both_routes
def test_autocast_follows_cudas_rules(route):
    x = torch.rand(4, 8) / 2
    with torch.autocast("cuda"), torch.no_grad():
        with FakeTensorMode():
            dtypes = tree_map(lambda y: y.dtype, cast_ops(torch.empty(x.shape, device=GPU)))
        actual = compile_by(route, cast_ops, x, fullgraph=True)(x)
    expected = tree_map(torch.Tensor.to, cast_ops(x), dtypes)
    assert (dtypes["product"], dtypes["softmax"]) == (F16, torch.float32)
    assert_close(actual, expected, atol=3e-3, rtol=3e-3)


def test_autocast_takes_recurrent_layers_to_float16():
    layer, x = nn.GRU(3, 4), torch.randn(2, 3)
    with torch.autocast("cuda", torch.bfloat16):
        own = tallow.compile(layer, (x,))
        actual = own(x)
    with pytest.raises(tallow.ArgumentError, match="autocast for 'cuda'"):
        own(x)
    assert_close(actual, tuple(y.half() for y in layer(x)), atol=3e-3, rtol=3e-3)


def test_a_call_under_another_autocast_is_refused():
    x = torch.randn(3, 3)
    square, negate = (tallow.compile(f, (x,)) for f in (lambda x: x @ x, torch.neg))
    with torch.autocast("cuda"):
        assert_close(negate(x), -x)
        with pytest.raises(tallow.ArgumentError, match="autocast for 'cuda'"):
            square(x)


# Models. `--cuda-tensors` takes all those of test_models.py and test_training.py this way.


@sweep
def test_a_model_trains_on_the_cuda_target():
    model, inputs = build("llama")
    with tracing_on_cuda("cuda"):
        check_training(model.requires_grad_(), **inputs())
