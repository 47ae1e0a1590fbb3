"""The composite ops, which only IR from another front end holds, agree with eager."""

import math

import pytest
import torch
from composite_cases import FAMILIES, ONLY_TYPED, RANDOM

import tallow
from op_calls import Function, aten, cases_of, check_cases, run_cases
from tallow._bindings.compiler import composite_ops, lowered_ops
from torch_text import check_text

RANDOM_CALLS = [call for call, *_ in RANDOM]
CALLS = [*(call for calls in FAMILIES.values() for call in calls), *ONLY_TYPED, *RANDOM_CALLS]


def test_every_row_has_a_case():
    elsewhere = {"aten._linalg_check_errors"}
    assert composite_ops() == {call.name for call in CALLS} | elsewhere
    assert not composite_ops() & lowered_ops()


def test_each_has_the_shapes_and_dtypes_of_eager():
    text = Function(cases_of(CALLS, torch.float32), dynamic=False).text()
    assert "torch." not in tallow.run_pipeline(text, "convert-torch-to-upstream")


@pytest.mark.parametrize(
    "family",
    [x if x == "layers" else pytest.param(x, marks=pytest.mark.sweep) for x in FAMILIES],
)
def test_values(family):
    check_cases(cases_of(FAMILIES[family], torch.float32), dynamic=True)


@pytest.mark.sweep
@pytest.mark.parametrize("family", FAMILIES)
def test_values_after_the_pass(family):
    cases = cases_of(FAMILIES[family], torch.float32)
    check_cases(cases, dynamic=False, pipeline="torch-decompose-complex-ops")


def test_random_ops_have_their_distributions():
    results = run_cases(cases_of(RANDOM_CALLS, torch.float32), dynamic=False)
    for (call, function, moments), (x,) in zip(RANDOM, results, strict=True):
        x = (function or torch.clone)(x).double()
        # Ten standard errors of the mean, as a long tail's deviation varies more.
        allowed = 10 * moments[1] / math.sqrt(x.numel())
        assert (x.mean().item(), x.std().item()) == pytest.approx(moments, abs=allowed), call


def test_a_singular_matrix_is_an_error():
    function = Function(cases_of([aten.linalg_inv(torch.eye(2))], torch.float32), dynamic=False)
    with pytest.raises(tallow.ExecutionError, match="the matrix is singular"):
        tallow.compile_mlir(function.text())(torch.ones(2, 2))


def test_a_write_through_a_composite_view_reaches_its_base():
    def program(t, x):
        t.call("mul_.Scalar", t.call("swapaxes", x, 0, 1), 2)
        t.call("add_.Scalar", t.call("ravel", x), 1, 1)
        t.call("neg_", t.call("movedim.intlist", x, [0], [1]))
        return [x]

    check_text(program, torch.randn(2, 3))
