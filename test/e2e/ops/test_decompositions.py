"""Each decomposition agrees with eager, both written out by the pass and lowered on the spot."""

import math
import re
from pathlib import Path

import pytest
import torch
from decomposition_cases import FAMILIES, KEPT_WHOLE, RANDOM, X

import tallow
from harness import assert_agrees
from lowerings import SPECIAL, for_dtypes
from op_calls import Function, aten, cases_of, check_cases, f, run_cases

DECOMPOSE = "torch-decompose-complex-ops"
RULES = Path(__file__).parents[3] / "lib/Conversion/Decompose/Rules"
RANDOM_CALLS = [call for call, _ in RANDOM]

each_family = pytest.mark.parametrize("family", FAMILIES)
both_shapes = pytest.mark.parametrize("dynamic", [False, True], ids=["static", "dynamic"])
both_ways = pytest.mark.parametrize("pipeline", ["", DECOMPOSE], ids=["whole", "decomposed"])


def ops_with_rows():
    tables = (path.read_text().partition("rows[] = {")[2] for path in RULES.glob("*.c"))
    firsts = re.findall(r'^    \{((?:\s*"[^"]*")+),', "\n".join(tables), re.MULTILINE)
    return set(re.findall(r"[\w.]+", " ".join(firsts)))


def test_every_row_has_a_case():
    calls = [*KEPT_WHOLE, *RANDOM_CALLS, *(call for x in FAMILIES.values() for call in x)]
    elsewhere = {"torchvision.deform_conv2d", "onnx.rotary_embedding"}  # in test_foreign_ops.py
    elsewhere |= {"aten._assert_scalar", "aten.sym_constrain_range_for_size"}  # in a lit test
    assert ops_with_rows() == {call.name for call in calls} | elsewhere


@both_shapes
@each_family
def test_the_pass_leaves_none_of_them(family, dynamic):
    cases = cases_of(FAMILIES[family], torch.float32)
    texts = [tallow.run_pipeline(Function([x], dynamic).text(), DECOMPOSE) for x in cases]
    assert [str(x.call) for x, y in zip(cases, texts, strict=True) if f"{x.call.name} " in y] == []


@each_family
def test_decomposed(family):
    check_cases(cases_of(FAMILIES[family], torch.float32), dynamic=True, pipeline=DECOMPOSE)


@pytest.mark.parametrize("pipeline", ["", pytest.param(DECOMPOSE, marks=pytest.mark.sweep)])
def test_ops_that_the_pass_keeps_whole(pipeline):
    check_cases(cases_of(KEPT_WHOLE, torch.float32), dynamic=bool(pipeline), pipeline=pipeline)


def test_an_exported_model_stops_at_the_legal_ops():
    model = torch.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True).eval()
    sizes = [{1: torch.export.Dim("length", min=2)}]
    source = tallow.export_mlir(model, (torch.randn(2, 5, 8),), dynamic_shapes=sizes)
    pipeline = "torchdynamo-export-to-torch-backend-pipeline{backend-legal-ops=aten.linear}"
    text = tallow.run_pipeline(source, pipeline)
    left = set(re.findall(r"= torch\.([\w.]+)", text)) & ops_with_rows()
    assert left == {"aten.linear", "aten.matmul"}
    assert_agrees(tallow.compile_mlir(text), model, torch.randn(2, 7, 8))


def is_accepted(case):
    try:
        tallow.run_pipeline(Function([case], dynamic=False).text(), "convert-torch-to-upstream")
    except tallow.CompileError:
        return False
    return True


@pytest.mark.sweep
@both_shapes
@both_ways
@for_dtypes(torch.float32, torch.bfloat16, torch.int64, torch.bool, torch.complex64)
@each_family
def test_each_dtype(family, dtype, pipeline, dynamic):
    cases = cases_of(FAMILIES[family], dtype)
    if not dtype.is_floating_point:  # Eager takes a few ops in dtypes that Tallow refuses.
        cases = list(filter(is_accepted, cases))
    check_cases(cases, dynamic=dynamic, pipeline=pipeline)


@pytest.mark.sweep
@pytest.mark.parametrize("family", ["activations", "arithmetic"])
def test_special_values(family):
    def special(*shape, dtype):
        return torch.tensor(SPECIAL, dtype=dtype)[torch.randint(len(SPECIAL), shape)]

    for _ in range(3):
        cases = cases_of(FAMILIES[family], torch.float32, special)
        check_cases(cases, dynamic=False, pipeline=DECOMPOSE)


@pytest.mark.parametrize("pipeline", [DECOMPOSE, pytest.param("", marks=pytest.mark.sweep)])
def test_random_ops_have_their_distributions(pipeline):
    cases = cases_of(RANDOM_CALLS, torch.float32)
    results = run_cases(cases, dynamic=True, pipeline=pipeline)
    for (call, moments), (x, *_) in zip(RANDOM, results, strict=True):
        if moments:
            found = x.double().mean().item(), x.double().std().item()
            # Seven standard errors.
            assert found == pytest.approx(moments, abs=7 * moments[1] / math.sqrt(len(x))), call


def with_operands(call, *operands):
    (case,) = cases_of([call], torch.float32)
    return tallow.compile_mlir(Function([case], dynamic=True).text())(*operands)


def test_a_formulas_checks_are_made_at_run_time():
    with pytest.raises(tallow.ExecutionError, match="the dim must be even"):
        with_operands(aten.glu(X), torch.ones(2, 3))
    with pytest.raises(tallow.ExecutionError, match="each class must be from 0"):
        with_operands(aten.one_hot(torch.tensor([0, 1]), 2), torch.tensor([0, 2]))


def test_the_pass_writes_out_the_checks_of_sizes():
    function = Function(cases_of([aten.narrow(f(5), 0, 1, 3)], torch.float32), dynamic=True)
    compiled = tallow.compile_mlir(tallow.run_pipeline(function.text(), DECOMPOSE))
    with pytest.raises(tallow.ExecutionError, match="must lie within the dim"):
        compiled(torch.ones(3))
