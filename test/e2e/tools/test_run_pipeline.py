"""`tallow.run_pipeline` takes IR through any passes, and says what is wrong with either."""

import subprocess

import pytest
import torch
from torch import nn

import tallow
from harness import assert_agrees
from tallow._bindings.abi import BUILD

TWICE = """
func.func @main(%x: f32) -> f32 {
  %0 = arith.addf %x, %x : f32
  %1 = arith.addf %x, %x : f32
  %2 = arith.mulf %0, %1 : f32
  return %2 : f32
}
"""


@pytest.mark.parametrize(
    "pipeline",
    ["cse", "builtin.module(cse)", "func.func(cse)", "\n builtin.module( canonicalize,\n cse )\n"],
)
def test_each_spelling_of_a_pipeline(pipeline):
    assert tallow.run_pipeline(TWICE, pipeline).count("arith.addf") == 1


def test_text_as_users_save_it_and_bytecode():
    command = [BUILD / "bin" / "tallow-opt", "--emit-bytecode"]
    bytecode = subprocess.run(command, input=TWICE.encode(), capture_output=True, check=True).stdout
    clean = tallow.run_pipeline(TWICE, "")
    assert clean.count("arith.addf") == 2
    for source in (bytecode, "\ufeff" + TWICE.replace("\n", "\r\n")):
        assert tallow.run_pipeline(source, "") == clean
    assert 'loc("-":3:8)' in tallow.run_pipeline(TWICE, "", locations=True)


def test_a_model_goes_through_the_stages_with_its_weights():
    model, x = nn.Sequential(nn.Linear(5, 3), nn.Tanh()), torch.randn(2, 5)
    ir = tallow.export_mlir(model, (x,))
    ir = tallow.run_pipeline(ir, "torch-backend-to-linalg-on-tensors-backend-pipeline")
    assert "linalg.matmul" in ir
    assert_agrees(tallow.compile_mlir(ir), model, x)


@pytest.mark.parametrize(
    ("source", "pipeline", "message"),
    [
        (TWICE, "cse,no-such-pass", "'no-such-pass' does not refer to a registered pass"),
        (TWICE, "func.func(cse", "unbalanced parentheses"),
        (TWICE, "canonicalize{speed=9}", "speed"),
        (TWICE, "cse\0", "does not refer to a registered pass"),
        (TWICE, ["cse"], "must be a string"),
        (None, "cse", "must be the IR's text or bytecode"),
    ],
)
def test_a_bad_argument(source, pipeline, message):
    with pytest.raises(tallow.ArgumentError, match=message):
        tallow.run_pipeline(source, pipeline)


def test_bad_ir_is_quoted():
    with pytest.raises(tallow.CompileError, match=r"-:5:\d+: error: .*\n.*arith.mulf %0, %7"):
        tallow.run_pipeline(TWICE.replace("%0, %1", "%0, %7"), "cse")


def test_a_pass_that_fails_gives_the_command_that_repeats_it(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    source = "func.func @main(%x: memref<4xf32>) { return }"
    with pytest.raises(tallow.CompileError, match=r"(?s)cannot compile a value.*tallow-opt"):
        tallow.run_pipeline(source, "tallow-normalize-tensors")
