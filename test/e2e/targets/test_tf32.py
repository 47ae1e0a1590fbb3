"""Products of f32 on CUDA follow PyTorch's TF32 settings, as the mock driver runs them."""

import contextlib

import pytest
import torch
from torch.nn import functional as F
from torch.testing import assert_close

import mock_cuda
import tallow
from conformance.cuda_tensors import tracing_on_cuda
from conformance.training import step
from tallow.dynamo import tallow_backend

pytestmark = pytest.mark.usefixtures("mock_driver")

matmul, cudnn = torch.backends.cuda.matmul, torch.backends.cudnn


@pytest.fixture(autouse=True)
def _restore_settings():
    with torch.backends.__allow_nonbracketed_mutation():  # Importing OpInfo forbids it.
        yield
        torch.set_float32_matmul_precision("highest")
        matmul.fp32_precision, cudnn.allow_tf32 = "none", True


def rounded(x):
    """To the ten bits of TF32, with ties away from zero."""
    return ((x.view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)


@contextlib.contextmanager
def expecting_tf32(is_used):
    with mock_cuda.counting() as counts:
        yield
    assert (counts["tf32_mmas"] > 0) == is_used
    assert counts["bank_conflicts"] == 0


def assert_computes(compiled, function, args, *, in_tf32):
    with expecting_tf32(in_tf32):
        actual = compiled(*args)
    assert_close(actual, function(*map(rounded, args) if in_tf32 else args), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("chip", ["sm_80", pytest.param("sm_90a", marks=pytest.mark.sweep)])
def test_every_layout_with_ragged_edges(chip):
    def products(x, y, x_t, y_t, odd):
        return x @ y, x @ y_t.T, x_t.T @ y, x_t.T @ y_t.T, odd @ odd.mT, odd.mT @ odd

    # K goes round the ring of stages, and ends in the middle of one.
    shapes = (24, 164), (164, 72), (164, 24), (72, 164), (2, 9, 35)
    args = tuple(map(torch.randn, shapes))
    matmul.allow_tf32 = True
    compiled = tallow.compile(products, args, target=f"cuda:{chip}")
    assert_computes(compiled, products, args, in_tf32=True)


@pytest.mark.sweep
@pytest.mark.parametrize("columns", [768, 1536])
def test_the_large_blocks(columns):
    args, shapes = (
        (torch.randn(130, 40), torch.randn(40, columns)),
        ({0: torch.export.Dim("m")}, None),
    )
    matmul.allow_tf32 = True
    compiled = tallow.compile(torch.mm, args, dynamic_shapes=shapes, target="cuda")
    assert_computes(compiled, torch.mm, args, in_tf32=True)


@pytest.mark.parametrize(
    "switch_on",
    [
        lambda: setattr(matmul, "fp32_precision", "tf32"),
        lambda: torch.set_float32_matmul_precision("high"),
    ],
    ids=["fp32_precision", "set_float32_matmul_precision"],
)
def test_a_matmul_is_exact_until_asked(tmp_path, monkeypatch, switch_on):
    """The cache tells the two apart, and only the one in TF32 depends on the setting."""
    monkeypatch.setenv("TALLOW_CACHE_MB", "16")
    monkeypatch.setenv("TALLOW_CACHE_DIR", str(tmp_path / "cache"))
    args = torch.randn(16, 8), torch.randn(8, 16)
    exact = tallow.compile(torch.mm, args, target="cuda")
    switch_on()
    rough, on_cpu = (tallow.compile(torch.mm, args, target=x) for x in ("cuda", "cpu"))
    expected = [torch.mm(*args), torch.mm(*map(rounded, args))]
    assert_close([exact(*args), rough(*args)], expected)
    rough.save(tmp_path / "saved")
    torch.set_float32_matmul_precision("highest")
    assert_close([on_cpu(*args), tallow.load(tmp_path / "saved")(*args)], expected)
    with pytest.raises(tallow.ArgumentError, match="TF32 for matmuls is off, but"):
        rough(*args)


def test_what_eager_keeps_exact_stays_so():
    def program(x):
        return torch.linalg.solve(x, x), torch.fft.rfft(x), x.double() @ x.double()

    matmul.allow_tf32 = True
    x = torch.randn(16, 16) + 8 * torch.eye(16)
    assert_computes(tallow.compile(program, (x,), target="cuda"), program, (x,), in_tf32=False)


def convolve(image, filters):
    return F.conv2d(image, filters, padding=1), F.conv2d(image, filters[:, :, :1, :1])


def test_only_convolutions_of_cuda_tensors_use_it_by_default():
    args = torch.randn(1, 8, 4, 4), torch.randn(8, 8, 3, 3)
    assert_computes(tallow.compile(convolve, args, target="cuda"), convolve, args, in_tf32=False)
    with tracing_on_cuda():
        compiled = tallow.compile(convolve, args, target="cuda")
    assert_computes(compiled, convolve, args, in_tf32=True)
    cudnn.allow_tf32 = False
    with pytest.raises(tallow.ArgumentError, match="TF32 for cuDNN's convolutions is off"):
        compiled(*args)


def test_torch_compile_follows_a_change_in_both_passes():
    args = [torch.randn(x, requires_grad=True) for x in ((1, 8, 4, 4), (8, 8, 1, 1))]
    torch.compiler.reset()
    compiled, expected = torch.compile(F.conv2d, backend=tallow_backend), step(F.conv2d, args, {})
    with tracing_on_cuda("cuda"):
        for cudnn.allow_tf32, tolerance in ((True, 1e-2), (False, 1e-5)):
            with expecting_tf32(cudnn.allow_tf32):
                y = compiled(*args)
            with expecting_tf32(cudnn.allow_tf32):
                actual = step(lambda *_, y=y: y, args, {})
            assert_close(actual, expected, atol=tolerance, rtol=tolerance)
