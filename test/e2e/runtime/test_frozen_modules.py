"""Modules of each format version, kept as they were first saved, go on giving the same answers.

`PYTHONPATH=test:test/e2e python test/e2e/runtime/test_frozen_modules.py TARGET` freezes one of a
new version, and replaces none. With `sparse` for the target, it freezes a CPU module that has a
sparse weight and argument, and with `guarded` one that has views, assignments and guards besides
those on sizes. With `methods` it freezes, for every target, one whose methods share their state.
"""

import json
import platform
import shutil
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from torch import nn

import mock_cuda
import tallow
from commands import compile_text, run
from harness import assert_agrees
from tallow._bindings import runtime
from tallow._bindings.compiler import Program
from tallow._serialize import saving
from tallow.importer import import_model

INPUTS = Path(__file__).parents[1] / "Inputs"
SHAPES = {0: torch.export.Dim("rows", max=9)}, None, None


class Frozen(nn.Module):
    """It has packed weights, state, a dynamic size, a written argument and nested outputs."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Buffer(torch.arange(20.0).view(4, 5) - 7)
        self.log = nn.Buffer(torch.full((3, 5), 2.0))

    def forward(self, x, at, counts):
        y = x @ self.weight
        self.log.index_copy_(0, at, y.sum(0, keepdim=True))
        counts += 100
        return {"y": y.relu(), "rest": (self.log.sum(0), None)}


def arguments(rows, at):
    counts = torch.tensor([1, 150], dtype=torch.uint8)
    return torch.arange(rows * 4.0).view(rows, 4), torch.tensor([at]), counts


class FrozenSparse(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Buffer((torch.arange(20.0).view(5, 4) % 3).to_sparse_csr())

    def forward(self, matrix, x):
        return matrix @ nn.functional.linear(x, self.weight)


def sparse_arguments(diagonal):
    matrix = torch.arange(24.0).view(6, 4).triu(diagonal)
    return matrix.to_sparse_bsr((2, 2)), torch.arange(16.0).view(4, 4)


class FrozenGuarded(nn.Module):
    def __init__(self):
        super().__init__()
        self.h = torch.ones(2)

    def forward(self, x, seen):
        self.h = self.h + x.squeeze().sum(0) @ torch.eye(2)
        seen["last"] = torch.cat(list(seen.values()))
        return self.h, x[: x.shape[0] - 1] if x.shape[0] else x + 1


def guarded_arguments(rows, keys="ab"):
    return torch.arange(rows * 2.0).view(rows, 2), {key: torch.ones(1) * ord(key) for key in keys}


class FrozenMethods(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Buffer(torch.arange(20.0).view(4, 5) - 7)
        self.total = nn.Buffer(torch.zeros(5))

    def add(self, x):
        self.total += (x @ self.weight).sum(0)

    def score(self, x):
        return {"score": x @ self.weight * self.total}


def version_of(folder):
    return json.loads(Path(folder, "manifest.json").read_text())["format_version"]


@pytest.mark.every_target
def test_the_current_version_has_a_frozen_module(each_target, tmp_path):
    tallow.compile_mlir("func.func @f() { return }").save(tmp_path)
    suffix = "" if each_target == "cpu" else f"-{each_target}"
    assert version_of(INPUTS / f"format-{version_of(tmp_path)}{suffix}") == version_of(tmp_path)


on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="they need x86-64, with SSE2")


@on_x86
@pytest.mark.parametrize("folder", sorted(INPUTS.glob("format-*")), ids=lambda path: path.name)
def test_a_frozen_module_still_runs_and_can_be_saved_again(folder, tmp_path):
    model, loaded = Frozen(), tallow.load(folder)
    assert_agrees(loaded, model, *arguments(2, 1))
    assert_agrees(loaded, model, *arguments(7, 0))
    with pytest.raises(tallow.ArgumentError, match="at most 9"):
        loaded(*arguments(10, 0))
    loaded.save(tmp_path)
    assert_agrees(tallow.load(tmp_path), model, *arguments(3, 2))
    x, at, counts = arguments(3, 2)
    eager = Frozen()(x, at, counts)
    expected = eager["y"], eager["rest"][0], counts
    printed = run(folder, arguments(3, 2), "--find_nonfinite", expected=expected)
    assert printed.count("matches") == 3


@on_x86
@pytest.mark.parametrize("folder", sorted(INPUTS.glob("sparse-*")), ids=lambda path: path.name)
def test_a_frozen_sparse_module_still_runs(folder):
    model, loaded = FrozenSparse(), tallow.load(folder)
    for matrix, x in map(sparse_arguments, (0, -3)):
        assert torch.equal(loaded(matrix, x), model(matrix, x))
    with pytest.raises(tallow.ArgumentError, match="matrix"):
        loaded(matrix.to_dense(), x)


@on_x86
@pytest.mark.parametrize("folder", sorted(INPUTS.glob("guarded-*")), ids=lambda path: path.name)
def test_a_frozen_module_keeps_its_guards_and_effects(folder):
    model, loaded = FrozenGuarded(), tallow.load(folder)
    for rows in (4, 0, 2):
        assert_agrees(loaded, model, *guarded_arguments(rows))
    x, seen = guarded_arguments(3)
    assert loaded(x, seen)[1].data_ptr() == x.data_ptr()
    for arguments, cause in ((guarded_arguments(1), "!= 1"), (guarded_arguments(2, "ba"), "order")):
        with pytest.raises(tallow.ArgumentError, match=cause):
            loaded(*arguments)
    with torch.autocast("cpu"), pytest.raises(tallow.ArgumentError, match="autocast"):
        loaded(*guarded_arguments(2))


@on_x86
@pytest.mark.parametrize("folder", sorted(INPUTS.glob("methods-*")), ids=lambda path: path.name)
def test_frozen_methods_share_their_state(folder, tmp_path):
    model, loaded, x = FrozenMethods(), tallow.load(folder), torch.arange(8.0).view(2, 4)
    for _ in range(2):
        model.add(x)
        loaded.add(x)
        assert torch.equal(loaded.score(x[:1])["score"], model.score(x[:1])["score"])
        loaded.save(tmp_path)
        loaded = tallow.load(tmp_path)
    assert torch.equal(loaded.state["total"], model.total)


def freeze_methods(scratch):
    examples = {"add": (torch.ones(2, 4),), "score": (torch.ones(1, 4),)}
    for target, suffix in ("cpu", ""), ("vulkan", "-vulkan"), ("cuda", "-cuda"):
        model = FrozenMethods()
        tallow.compile_methods(model, examples, target=target, cpu="generic").save(scratch)
        shutil.copytree(scratch, INPUTS / f"methods-format-{version_of(scratch)}{suffix}")


def freeze(scratch, target):
    """The code is for any x86-64 CPU, and holds none of this checkout's paths."""
    prefix, example = "", (Frozen(), arguments(2, 1), {}, SHAPES)
    if target == "sparse":
        prefix, example, target = "sparse-", (FrozenSparse(), sparse_arguments(0), {}, None), "cpu"
    if target == "guarded":
        shapes = {0: torch.export.Dim.AUTO}, {"a": None, "b": None}
        prefix, example, target = (
            "guarded-",
            (FrozenGuarded(), guarded_arguments(5), {}, shapes),
            "cpu",
        )
    imported = import_model(*example, keep_layouts=True)
    program = Program(imported.text.encode())
    for name, weight in imported.weights.items():
        program.attach(name, weight)
    compile_text(
        program.text(locations=False), scratch / "code", "--cpu=generic", f"--target={target}"
    )
    context = runtime.Context(runtime.Module.from_folder(scratch / "code"))
    suffix = "" if target == "cpu" else f"-{target}"
    folder = INPUTS / f"{prefix}format-{version_of(scratch / 'code')}{suffix}"
    folder.mkdir()
    saving.save_context(context, imported.signatures, list, bytes(folder))


if __name__ == "__main__":
    mock_cuda.use()  # which needs more in the PTX
    with tempfile.TemporaryDirectory() as temporary:
        if sys.argv[1] == "methods":
            freeze_methods(Path(temporary))
        else:
            freeze(Path(temporary), sys.argv[1])
