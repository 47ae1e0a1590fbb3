"""The tuner on the GPU targets. The mock driver's clock counts workgroups, so it never wavers."""

import subprocess

import pytest
import torch
from torch.nn import functional as F

import tallow
from tallow._bindings import abi, tuning
from tallow._bindings.compiler import HOST, Program, pipeline_for
from tallow.testing import difference, widen

AMPLE_SECONDS = 600  # The search runs out of configs long before.


@pytest.fixture(autouse=True)
def _without_ptxas(monkeypatch):
    monkeypatch.delenv("MOCK_CUDA_PTXAS", raising=False)


def with_config(function, inputs, config):
    """The IR of a function that is one kernel."""
    program = Program(tallow.export_mlir(function, inputs).encode())
    program.run("builtin.module(tallow-torch-to-linalg-pipeline,tallow-gpu-kernels-pipeline)")
    marked = f"tallow.kernel, tallow.config = {{{config}}}"
    return program.text(locations=False).replace("tallow.kernel", marked)


def search(text, target, seconds, inputs, **options):
    program = Program(text.encode())
    plan = tuning.Tuning(seconds, [tuning.Call.of(None, inputs)], **options)
    report = tuning.tune(program, [], pipeline_for(target), HOST, plan, lambda *_: None)
    return report, program.text(locations=False)


def workgroups(compiled, inputs):
    return sum(kernel.tasks for kernel in compiled.profile(*inputs).kernels)


def row_sums(x):
    return x.sum(-1)


@pytest.mark.usefixtures("mock_driver")
def test_a_bad_config_is_replaced_and_no_bit_changes(tmp_path):
    inputs = (torch.randn(8, 512),)
    text = with_config(row_sums, inputs, "group_size = 32, threads = 64")
    plain = tallow.compile_mlir(text, target="cuda")
    tallow.compile_mlir(text, target="cuda", tune=AMPLE_SECONDS).save(tmp_path / "python")
    command = [abi.BUILD / "bin" / "tallow-compile", "-", "-o", tmp_path / "tool", "--target=cuda"]
    subprocess.run([*command, f"--tune={AMPLE_SECONDS}"], input=text, text=True, check=True)
    assert workgroups(plain, inputs) == 4
    for name in "python", "tool":
        tuned = tallow.load(tmp_path / name)
        assert workgroups(tuned, inputs) == 1
        assert torch.equal(tuned(*inputs), plain(*inputs))


@pytest.mark.usefixtures("mock_driver")
@pytest.mark.parametrize(
    ("dtype", "reorders_sums", "changes"),
    [(torch.float32, False, False), (torch.float32, True, True), (torch.int64, False, True)],
)
def test_groups_change_only_where_bits_stay_or_may_change(dtype, reorders_sums, changes):
    inputs = ((100 * torch.randn(2, 512)).to(dtype),)
    text = with_config(row_sums, inputs, "group_size = 256")
    report, tuned = search(text, "cuda", AMPLE_SECONDS, inputs, reorders_sums=reorders_sums)
    assert ("group_size = 256" not in tuned) == changes and not report.differing
    assert [chip for chip, *_ in report.changes] == ["sm_80"] * changes
    torch.testing.assert_close(
        tallow.compile_mlir(tuned, target="cuda")(*inputs), row_sums(*inputs), rtol=1e-4, atol=1e-2
    )


def test_vulkan_is_tuned_by_its_timestamps():
    inputs = (torch.randn(8, 64),)
    text = tallow.export_mlir(row_sums, inputs)
    report, tuned = search(text, "vulkan", AMPLE_SECONDS, inputs)
    assert report.tried and not report.differing
    results = (tallow.compile_mlir(x, target="vulkan")(*inputs) for x in (text, tuned))
    assert torch.equal(*results)


def attend(x):
    return F.scaled_dot_product_attention(x, x, x)


KINDS = {
    "f32 matmul": (torch.mm, torch.float32, (70, 420), (420, 40)),
    "f16 matmul": (torch.mm, torch.float16, (70, 136), (136, 72)),
    "gemv": (F.linear, torch.float16, (1, 512), (24, 512)),
    "attention": (attend, torch.float16, (1, 1, 70, 32)),
    "rows": (lambda x: x.softmax(-1), torch.bfloat16, (9, 600)),
    "columns": (lambda x: x.sum(0), torch.float32, (300, 20)),
    "split": (torch.sum, torch.float32, (70_000,)),
    "elementwise": (torch.tanh, torch.float16, (5, 1204)),
    "transpose": (lambda x: x.T.contiguous(), torch.float32, (70, 90)),
}


@pytest.mark.sweep
@pytest.mark.parametrize("reorders_sums", [False, True])
@pytest.mark.parametrize("target", ["vulkan", "cuda:sm_80", "cuda:sm_90a"])
@pytest.mark.parametrize("kind", KINDS)
def test_no_variant_of_any_kind_of_kernel_differs(kind, target, reorders_sums):
    function, dtype, *shapes = KINDS[kind]
    inputs = tuple(torch.randn(shape, dtype=dtype) for shape in shapes)
    text = tallow.export_mlir(function, inputs)
    report, tuned = search(text, target, 20, inputs, reorders_sums=reorders_sums)
    assert not report.differing and len(report.changes) == report.changed
    assert report.tried or (kind in ("attention", "split") and not reorders_sums)
    plain, result = (tallow.compile_mlir(x, target=target)(*inputs) for x in (text, tuned))
    assert reorders_sums or torch.equal(result, plain)
    assert not difference(result, function(*inputs), lambda: function(*widen(inputs)))


def test_torch_compile_tunes_for_a_gpu(caplog):
    caplog.set_level("INFO", "tallow.tuning")
    model, x = torch.nn.Linear(16, 24), torch.randn(8, 16)
    torch.compiler.reset()
    compiled = torch.compile(model, backend="tallow", options={"target": "vulkan", "tune": 0.2})
    with torch.no_grad():
        torch.testing.assert_close(compiled(x), model(x))
    assert "configs and changed" in caplog.text
