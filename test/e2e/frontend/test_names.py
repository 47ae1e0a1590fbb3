"""Users' names stay text in IR, in files and in the linker's command."""

import numpy as np
import pytest
import safetensors.numpy
import torch
from torch import nn

import tallow
from commands import run, tool
from harness import assert_agrees
from tallow.importer.emit.syntax import quote

AWKWARD = [
    *('say "hi"', "it's", "a b", "../up/", "back\\slash", "größe", "重み", "%s%n", "two\nlines"),
    *("$(touch made); `touch made`", "-o", "@file", "#-}", "{0}"),
]
# The C library's, and those that generated code gives to its own symbols.
TAKEN = ["main", "expf", "memcpy", "tallow_library", "routine.0", "table.1", "llvm.exp", "map_0"]
X = np.arange(4, dtype="f4")


def function(name):
    """Its weight and its argument have its name too."""
    return f"""
    func.func @{quote(name)}(%x: tensor<4xf32> {{tallow.name = {quote(name)}}}) -> tensor<4xf32> {{
      %w = arith.constant dense_resource<{quote(name)}> : tensor<4xf32>
      %e = math.exp %w : tensor<4xf32>
      %y = arith.addf %x, %e : tensor<4xf32>
      return %y : tensor<4xf32>
    }} loc({quote(name)}:1:1)"""


def test_functions_weights_and_paths_of_any_name_go_through_the_tools(tmp_path):
    names = [*AWKWARD, *TAKEN]
    folder = tmp_path / "-a 'b' \"c\" $(touch made) é"
    folder.mkdir()
    weights = {name: X * 0 + i / 8 for i, name in enumerate(names)}
    safetensors.numpy.save_file(weights, folder / 'w "1".safetensors')
    printed = tool("tallow-opt", input="".join(map(function, names)).encode())
    (folder / "@in put.mlir").write_text(printed)
    arguments = "@in put.mlir", "--output=@out put", f"--weights={folder}"
    tool("tallow-compile", *arguments, cwd=folder, env={"TMPDIR": str(folder)})

    module = folder / "@out put"
    assert len(list(folder.iterdir())) == 3
    assert {path.suffix for path in module.iterdir()} == {".json", ".safetensors", ".so"}
    for name in names:
        run(module, [X], f"--function={name}", expected=[X + np.exp(weights[name])])
        loaded = tallow.load(module, function=name)
        assert np.allclose(loaded(torch.from_numpy(X)), X + np.exp(weights[name]))


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        for name in AWKWARD:
            self.register_parameter(name.replace(".", ""), nn.Parameter(torch.randn(3)))
        self.register_buffer('state "é"', torch.zeros(3))
        self.add_module("a layer/ü", nn.Linear(3, 3))

    def forward(self, inputs):
        x = getattr(self, "a layer/ü")(inputs["key é"]) + sum(self.parameters(recurse=False))
        getattr(self, 'state "é"').add_(x)
        return {name: x * i for i, name in enumerate(AWKWARD)}


def test_a_models_names_survive_saving(tmp_path):
    model, inputs = Named().requires_grad_(False), {"key é": torch.randn(3)}
    tallow.compile(model, (inputs,)).save(tmp_path / "é 'x'")
    assert_agrees(tallow.load(tmp_path / "é 'x'"), model, inputs)


@pytest.mark.parametrize("output", ["torch", "linalg"])
@pytest.mark.parametrize("embed_weights", [False, True])
def test_a_models_names_survive_as_text(output, embed_weights):
    model = nn.Sequential()
    for name in AWKWARD:
        model.add_module(name.replace(".", ""), nn.Linear(3, 3))
    x = torch.randn(3)
    text = tallow.export_mlir(model, (x,), output, embed_weights=embed_weights)
    weights = None if embed_weights else model.state_dict()
    assert_agrees(tallow.compile_mlir(text, weights=weights), model, x)


def test_a_name_that_is_no_utf8_stays_bytes(tmp_path):
    name = "\udcff\udcfe"
    compiled = tallow.compile_mlir(function(name), function=name, weights={name: torch.zeros(4)})
    compiled.save(tmp_path)
    assert tallow.load(tmp_path, function=name)(torch.ones(4)).tolist() == [2] * 4
