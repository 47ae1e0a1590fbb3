"""Modules of each format version, kept as they were first saved, go on giving the same answers.

`python test/e2e/test_frozen_modules.py TARGET` freezes one of a new version, and replaces none.
"""

import json
import platform
import sys
import tempfile
from pathlib import Path

import pytest
import torch
from torch import nn

import mock_cuda
import tallow
from harness import assert_agrees
from tallow import runtime, saving
from tallow.compiler import Program
from tallow.importer import import_model
from tools import compile_text, run

INPUTS = Path(__file__).parent / "Inputs"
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


def version_of(folder):
    return json.loads(Path(folder, "manifest.json").read_text())["format_version"]


@pytest.mark.every_target
def test_the_current_version_has_a_frozen_module(each_target, tmp_path):
    tallow.compile_mlir("func.func @f() { return }").save(tmp_path)
    assert version_of(INPUTS / f"format-{version_of(tmp_path)}") == version_of(tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="they need x86-64, with SSE2")
@pytest.mark.parametrize("folder", sorted(INPUTS.glob("format-*")), ids=lambda path: path.name)
def test_a_frozen_module_still_runs(folder):
    model, loaded = Frozen(), tallow.load(folder)
    assert_agrees(loaded, model, *arguments(2, 1))
    assert_agrees(loaded, model, *arguments(7, 0))
    with pytest.raises(tallow.ArgumentError, match="at most 9"):
        loaded(*arguments(10, 0))
    x, at, counts = arguments(3, 2)
    eager = Frozen()(x, at, counts)
    expected = eager["y"], eager["rest"][0], counts
    printed = run(folder, arguments(3, 2), "--find_nonfinite", expected=expected)
    assert printed.count("matches") == 3


def freeze(scratch, target):
    """The code is for any x86-64 CPU, and holds none of this checkout's paths."""
    imported = import_model(Frozen(), arguments(2, 1), {}, SHAPES, keep_layouts=True)
    program = Program(imported.text.encode())
    for name, weight in imported.weights.items():
        program.attach(name, weight)
    compile_text(
        program.text(locations=False), scratch / "code", "--cpu=generic", f"--target={target}"
    )
    function = runtime.Function(runtime.Module.from_folder(scratch / "code"), "main")
    suffix = "-cuda" if target == "cuda" else ""  # It has the version of a Vulkan module.
    folder = INPUTS / f"format-{version_of(scratch / 'code')}{suffix}"
    folder.mkdir()
    saving.save_module(function, imported.signature, folder)


if __name__ == "__main__":
    mock_cuda.use()  # which needs more in the PTX
    with tempfile.TemporaryDirectory() as temporary:
        freeze(Path(temporary), sys.argv[1])
