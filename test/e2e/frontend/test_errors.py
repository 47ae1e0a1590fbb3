"""What cannot be compiled, or called, is refused in words that say what to change."""

import inspect
import re
import shlex
import subprocess
import tempfile

import pytest
import torch
from torch.export import Dim

import tallow
from harness import check


@torch.library.custom_op("tallow_test::first", mutates_args=())
def first(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


@torch.library.custom_op("tallow_test::second", mutates_args=())
def second(x: torch.Tensor, gain: float) -> torch.Tensor:
    return x * gain


first.register_fake(torch.empty_like)
second.register_fake(lambda x, gain: torch.empty_like(x))


def helper(x):
    return second(x, 2.0)


def unsupported(x):
    y = first(x) + 1
    return helper(y)


def place(function, offset):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def test_a_failed_compile_lists_every_op_and_can_be_repeated(tmp_path, monkeypatch):
    folder = tmp_path / "it's a folder"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    with pytest.raises(tallow.CompileError) as caught:
        tallow.compile(unsupported, (torch.randn(3),))
    message = str(caught.value)
    assert re.search(f"{place(unsupported, 1)}: error: .*tallow_test.first", message)
    assert re.search(f"{place(helper, 1)}: error: .*tallow_test.second", message)
    assert "y = first(x) + 1" in message
    assert f"called from {place(unsupported, 2)}" in message

    repeated = subprocess.run(shlex.split(message.splitlines()[-1]), capture_output=True, text=True)
    assert repeated.returncode == 1
    assert "tallow_test.first" in repeated.stderr and "tallow_test.second" in repeated.stderr


def test_what_pytorch_cannot_export():
    with pytest.raises(tallow.ExportError, match=r"torch\.export failed") as caught:
        tallow.compile(lambda x: x + 1 if x.sum() > 0 else x, (torch.randn(3),))
    assert caught.value.__cause__ is not None


def test_options_are_checked_in_any_letter_case():
    x = torch.ones(2)
    assert tallow.compile(torch.neg, (x,), target="CPU")(x).tolist() == [-1, -1]
    with pytest.raises(tallow.ArgumentError, match="target 'abacus' is not supported.*'cpu'"):
        tallow.compile(torch.neg, (x,), target="abacus")
    with pytest.raises(tallow.ArgumentError, match="'torch' or 'linalg'"):
        tallow.export_mlir(torch.neg, (x,), output="tosa")
    with pytest.raises(tallow.ArgumentError, match="must be a tuple"):
        tallow.compile(torch.neg, x)
    with pytest.raises(tallow.ArgumentError, match="one entry for each of"):
        tallow.compile(lambda a, b: a + b, (x, x), dynamic_shapes=({0: Dim("n")},))


def test_batched_sparse_and_meta_tensors_are_refused():
    with pytest.raises(tallow.CompileError, match="sparse tensor must be a matrix"):
        tallow.compile(torch.bmm, (torch.ones(1, 3, 3).to_sparse(), torch.ones(1, 3, 2)))
    with pytest.raises(tallow.CompileError, match="meta"):
        tallow.compile(torch.nn.Linear(3, 2, device="meta"), (torch.ones(4, 3, device="meta"),))


@pytest.fixture(scope="module")
def scaled():
    def f(image, extras, gain):
        return image * gain + extras["bias"]

    return tallow.compile(f, (torch.ones(2, 3), {"bias": torch.ones(3)}, 2))


IMAGE, EXTRAS = torch.ones(2, 3), {"bias": torch.ones(3)}


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((torch.ones(3, 2), EXTRAS, 2), r"'image' has shape \[3, 2\].*shape \[2, 3\] was expected"),
        ((torch.ones(2, 3, 1), EXTRAS, 2), r"'image' has shape \[2, 3, 1\]"),
        ((IMAGE.double(), EXTRAS, 2), "'image' has dtype torch.float64.*dtype torch.float32"),
        ((IMAGE.to("meta"), EXTRAS, 2), "'image' is on device meta.*CPU"),
        ((IMAGE.to_sparse(), EXTRAS, 2), "'image' has layout torch.sparse_coo"),
        ((IMAGE.tolist(), EXTRAS, 2), "'image' is list"),
        ((IMAGE, {"bias": torch.ones(4)}, 2), r"'extras\['bias'\]' has shape \[4\]"),
        ((IMAGE, [torch.ones(3)], 2), "'extras' is not nested as the example was"),
        ((IMAGE, EXTRAS, 3), "'gain' is 3, but 2 was expected"),
        ((IMAGE, EXTRAS, 2.0), "'gain' is 2.0, but 2 was expected"),
        ((IMAGE, EXTRAS), r"expected 3 argument\(s\) \(image, extras, gain\), but got 2"),
        ((IMAGE, EXTRAS, 2, 2), "but got 4"),
    ],
)
def test_a_wrong_argument_is_named(scaled, args, message):
    with pytest.raises(tallow.ArgumentError, match=message):
        scaled(*args)


@pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")
def test_torchscript_is_refused_around_a_call_and_inside():
    x = torch.ones(2)
    with pytest.raises(tallow.ArgumentError, match="TorchScript"):
        tallow.compile(torch.jit.script(torch.nn.Linear(2, 2)), (x,))
    compiled = tallow.compile(torch.exp, (x,))
    with pytest.raises(tallow.ArgumentError, match="compiled model"):
        torch.jit.trace(lambda x: compiled(x) + x, (x,))


def test_arguments_that_no_program_can_take():
    layer, x = torch.nn.Linear(2, 2), torch.ones(2)
    with pytest.raises(tallow.ArgumentError, match="a module cannot be an argument"):
        tallow.compile(lambda m, x: m(x), (layer, x))
    compiled = tallow.compile(torch.mul, (x, 5), dynamic_shapes=(None, Dim.DYNAMIC))
    with pytest.raises(tallow.ArgumentError, match="over 64 bits"):
        compiled(x, 2**70)


def test_broken_shape_constraints():
    n, k = Dim("n", min=3, max=8), Dim("k", max=100)
    compiled = check(
        lambda x, y, z: (x + y[1:], z.reshape(-1, 2)),
        *(torch.randn(size) for size in (4, 5, 6)),
        dynamic_shapes=({0: n}, {0: n + 1}, {0: 2 * k}),
        also=[tuple(torch.randn(size) for size in (8, 9, 200))],
    )
    for sizes, message in {
        (2, 3, 6): r"x.shape\[0\] is 2, but at least 3",
        (9, 10, 6): r"x.shape\[0\] is 9, but at most 8",
        (4, 4, 6): r"y.shape\[0\] is 4, but x.shape\[0\] \+ 1 = 5",
        (4, 5, 7): r"z.shape\[0\] is 7, but a size of the form 2\*n",
        (4, 5, 202): r"z.shape\[0\] is 202, but at most 200",
    }.items():
        with pytest.raises(tallow.ArgumentError, match=message):
            compiled(*map(torch.randn, sizes))


@pytest.mark.filterwarnings("ignore:the compiled model will refuse")
def test_a_squeezed_dynamic_size_may_not_be_one():
    compiled = check(torch.squeeze, torch.randn(3, 1), dynamic_shapes=({0: Dim("n")},))
    with pytest.raises(tallow.ArgumentError, match="traced assuming"):
        compiled(torch.randn(1, 1))


def test_failures_at_run_time_can_be_caught_and_write_nothing(each_target):
    def f(x, index, divisor):
        x.add_(1)
        return x[index] // divisor

    x, index, divisor = torch.arange(4), torch.tensor([3]), torch.tensor([2])
    compiled = tallow.compile(f, (x, index, divisor))
    with pytest.raises(tallow.ExecutionError, match="out of"):
        compiled(x, index + 1, divisor)
    with pytest.raises(tallow.ExecutionError, match="(?i)zero"):
        compiled(x, index, divisor * 0)
    assert compiled(x, index, divisor).tolist() == [2]
    assert x.tolist() == [1, 2, 3, 4]


def test_the_programs_own_checks_run():
    def f(x, count):
        n = count.item()
        torch._check(n >= 0)
        torch._check(n <= 4)
        torch._assert_async((x > 0).all(), "x must be positive")
        return x[:n] * 2

    x = torch.ones(4)
    compiled = check(f, x, torch.tensor(2), also=[(x, torch.tensor(0))])
    with pytest.raises(tallow.ExecutionError, match="<= 4"):
        compiled(x, torch.tensor(5))
    with pytest.raises(tallow.ExecutionError, match="x must be positive"):
        compiled(-x, torch.tensor(2))
