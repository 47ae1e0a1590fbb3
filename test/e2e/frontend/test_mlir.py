"""IR as text: what `export_mlir` writes and `compile_mlir` reads."""

import inspect
import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim

import tallow
from commands import tool
from harness import assert_agrees
from tallow._bindings.abi import BUILD


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(5, 4)
        self.heads = nn.ModuleDict({'a "b"/é\\': nn.Linear(4, 5)})
        self.heads['a "b"/é\\'].weight = self.embed.weight

    def forward(self, ids):
        return self.heads['a "b"/é\\'](self.embed(ids))


IDS = torch.tensor([[1, 4, 0]])


@pytest.mark.parametrize("output", ["torch", "linalg"])
def test_exported_text_stands_alone(output):
    model = Tied()
    text = tallow.export_mlir(model, (IDS,), output=output)
    assert ("torch.aten" in text) == (output == "torch")
    assert_agrees(tallow.compile_mlir(text), model, IDS)

    command = [BUILD / "bin" / "tallow-opt", "--emit-bytecode"]
    bytecode = subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout
    assert_agrees(tallow.compile_mlir(bytecode), model, IDS)


def test_weights_can_be_only_named():
    model = Tied()
    text = tallow.export_mlir(model, (IDS,), embed_weights=False)
    assert text.count("dense_resource") == 2 and '"0x' not in text
    assert_agrees(tallow.compile_mlir(text, weights=model.state_dict()), model, IDS)
    with pytest.raises(tallow.Error, match="weight"):
        tallow.compile_mlir(text)


def test_the_function_is_in_torch_mlirs_form():
    def f(x, y):
        return torch.relu(x + y)

    n = Dim("n", max=9)
    text = tallow.export_mlir(f, (torch.ones(2, 3), torch.ones(2, 1)), dynamic_shapes=[{0: n}] * 2)
    assert '!torch.vtensor<[?,3],f32> {tallow.name = "x"}' in text
    assert text.count("torch.symbolic_int") == 1 and text.count("torch.bind_symbolic_shape") == 2
    assert "torch.aten.add.Tensor %arg0, %arg1" in text
    assert f'"{__file__}":{inspect.getsourcelines(f)[1] + 1}:' in text


LINALG = """
func.func @scale(%x: tensor<?xf32>, %gain: f32) -> (tensor<?xf32>, index) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %gains = tensor.splat %gain[%n] : tensor<?xf32>
  %y = linalg.mul ins(%x, %gains : tensor<?xf32>, tensor<?xf32>)
                  outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %y, %n : tensor<?xf32>, index
}
func.func @"odd name"(%x: !torch.vtensor<[2],ui8>) -> !torch.vtensor<[2],ui8> {
  %y = torch.aten.bitwise_not %x : !torch.vtensor<[2],ui8> -> !torch.vtensor<[2],ui8>
  return %y : !torch.vtensor<[2],ui8>
}
"""


def test_a_function_is_chosen_by_name():
    scale = tallow.compile_mlir(LINALG, function="scale")
    y, n = scale(torch.tensor([1.0, 2, 3]), 2)
    assert (y.tolist(), n) == ([2, 4, 6], 3)
    with pytest.raises(tallow.ArgumentError, match=r"'args\[0\]' has dtype torch.int64"):
        scale(torch.arange(3), 2)

    invert = tallow.compile_mlir(LINALG, function="odd name")
    assert invert(torch.tensor([1, 200], dtype=torch.uint8)).tolist() == [254, 55]
    with pytest.raises(tallow.ArgumentError, match="scale.*odd name"):
        tallow.compile_mlir(LINALG)


def test_errors_in_text_quote_their_line():
    with pytest.raises(tallow.CompileError, match=r"-:2:\d+: error: .*\n +return %missing"):
        tallow.compile_mlir("func.func @f() -> f32 {\n  return %missing : f32\n}")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("line_end", ["\r\n", "\r"])
def test_text_may_be_saved_by_any_editor(encoding, line_end, tmp_path):
    text = (
        "// Négation\nfunc.func @f(%x: f32) -> f32 {\n%y = arith.negf %x : f32\nreturn %y : f32 }"
    )
    (path := tmp_path / "f.mlir").write_text(text, encoding, newline=line_end)
    assert tallow.compile_mlir(path.read_bytes())(2.0) == -2.0
    assert tool("tallow-opt", path) == tool("tallow-opt", input=text.encode())
    tool("tallow-compile", path, "-o", tmp_path / "module")
    assert tallow.load(tmp_path / "module")(2.0) == -2.0


@pytest.mark.parametrize(
    ("start", "encoding", "fault"),
    [("", "utf-16", "is UTF-16"), ("\x1b[32m", "utf-8", "has a terminal's colour codes")],
)
def test_text_that_is_no_ir_has_its_fault_named(start, encoding, fault, tmp_path):
    (path := tmp_path / "f.mlir").write_text(start + "func.func @f() { return }", encoding)
    for command in ["tallow-opt"], ["tallow-compile", "-o", tmp_path / "module"]:
        assert f"f.mlir:1: error: the text {fault}" in tool(*command, path, status=1)


def test_empty_text_is_named_as_the_fault():
    with pytest.raises(tallow.ArgumentError, match="the IR is empty"):
        tallow.compile_mlir("")


def test_a_blob_of_the_wrong_size_is_refused():
    text = """
    func.func @f() -> tensor<64xf32> {
      %w = arith.constant dense_resource<w> : tensor<64xf32>
      return %w : tensor<64xf32>
    }
    {-# dialect_resources: { builtin: { w: "0x040000000000803F" } } #-}
    """
    with pytest.raises(tallow.CompileError, match="'w' has 4 bytes"):
        tallow.compile_mlir(text)


@pytest.mark.parametrize(
    ("release", "expected"),
    [("2, 13", [0.0, 1.0, 1.0]), ("2, 16", [torch.pi, 1 + 2**-10, 1.0])],
)
def test_answers_follow_the_release_that_the_module_names(release, expected):
    def program(zero, x):
        return torch.cat([zero.angle(), x.half().float()])

    inputs = torch.tensor([-0.0]), 1 + 2**-11 + torch.tensor([1, -1]).double() * 2**-40
    body = tallow.export_mlir(program, inputs, locations=False).partition("\n")[2]
    source = f"module attributes {{tallow.pytorch = array<i64: {release}>}} {{\n{body}"
    assert torch.equal(tallow.compile_mlir(source)(*inputs), torch.tensor(expected))
