"""Tallow's ops and decompositions, beside those of the installed torch-mlir."""

import re
import subprocess
from pathlib import Path

import pytest
import torch
from decomposition_cases import FAMILIES, KEPT_WHOLE, RANDOM

import tallow
from op_calls import Function, cases_of
from stacks import TORCH_MLIR_OPS, TORCH_MLIR_OPT
from tallow._bindings.compiler import lowered_ops

SCHEMAS = (Path(__file__).parents[3] / "lib/Dialect/Torch/Schemas.inc").read_text()


def test_each_of_its_value_ops_on_tensors_lowers():
    on_tensors = set(re.findall(r'"torch\.((?:aten|prims)\.[\w.]+)", ".*Tensor.*"\W', SCHEMAS))
    on_tensors |= {
        op for op in TORCH_MLIR_OPS if op.startswith(("torchvision.", "quantized_dec", "valsem."))
    }
    in_place = r"[^_]_(\.|$)|__i\w+__|_out$"
    values = {op for op in TORCH_MLIR_OPS & on_tensors if not re.search(in_place, op)}
    assert len(values) > 550
    assert values - lowered_ops() == set()


def module_of(calls, dynamic):
    """Of those calls whose ops its dialect has."""
    cases = cases_of([x for x in calls if x.name in TORCH_MLIR_OPS], torch.float32)
    assert cases
    return "".join(Function([case], dynamic).text(f"f{i}") for i, case in enumerate(cases))


def run_its_opt(text, *passes):
    command = [TORCH_MLIR_OPT, "--mlir-disable-threading", *passes]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr[:2000]
    return done.stdout


@pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
def test_it_verifies_the_decomposed_ops(dynamic):
    calls = [*KEPT_WHOLE, *(x for x, _ in RANDOM), *(x for y in FAMILIES.values() for x in y)]
    run_its_opt(tallow.run_pipeline(module_of(calls, dynamic), "torch-decompose-complex-ops"))


# Its conversion lacks an op that these keep, or cannot take their types.
NOT_CONVERTED = ("embedding_bag", "nonzero_numpy", "stft")


@pytest.mark.sweep
@pytest.mark.parametrize("family", FAMILIES)
def test_it_converts_the_decomposed_ops_to_linalg(family):
    calls = [x for x in FAMILIES[family] if not x.name.endswith(NOT_CONVERTED)]
    text = tallow.run_pipeline(module_of(calls, dynamic=False), "torch-decompose-complex-ops")
    linalg = run_its_opt(text, "--torch-backend-to-linalg-on-tensors-backend-pipeline")
    assert "torch.aten" not in linalg
