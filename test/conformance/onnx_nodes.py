"""Runs the node tests of the installed `onnx` package through tallow.onnx_backend."""

import argparse
import collections
import functools
import json
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner
from torch.utils._pytree import tree_leaves

import tallow
from conformance.devices import TARGETS, use_test_devices
from tallow import onnx_backend
from tallow._onnx.tensors import DTYPES

PASSED, REFUSED, WRONG, INCOMPARABLE = "passed", "refused", "wrong", "not comparable"
# Their expected values are one draw of NumPy's generator, so only their shapes can be compared.
_DRAWS = {"Bernoulli", "RandomUniformLike"}
# They expect the 1.9e-7 that NumPy's transform leaves where the true value, and Tallow's, is 0.
_NOISE = {"test_dft_inverse": 2e-7, "test_dft_inverse_opset19": 2e-7}


@functools.cache
def load_cases():
    """Those whose inputs and outputs have only Tallow's dtypes, by name."""
    with warnings.catch_warnings(action="ignore"):
        cases = load_model_tests(kind="node")
    return {x.name: x for x in cases if all(map(_is_supported, _interface(x.model)))}


def _interface(model):
    return [x.type for x in (*model.graph.input, *model.graph.output)]


def _is_supported(type_):
    kind = type_.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        return _is_supported(getattr(type_, kind).elem_type)
    return type_.tensor_type.elem_type in DTYPES


def _array(x):
    if isinstance(x, list):
        return list(map(_array, x))
    if isinstance(x, onnx.TensorProto):
        return numpy_helper.to_array(x)
    return x if x is None else np.asarray(x)


def with_dynamic_sizes(model):
    """Gives each size above 1 of the float inputs a name, which equal sizes share."""
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    for tensor in (x.type.tensor_type for x in copy.graph.input):
        if tensor.elem_type in DTYPES and DTYPES[tensor.elem_type].is_floating_point:
            for dim in (x for x in tensor.shape.dim if x.dim_value > 1):
                dim.dim_param = f"size{dim.dim_value}"
    return copy


def judge(case, target="cpu", is_dynamic=False):
    """Gives the verdict and its reason. A refusal that names no node counts as wrong."""
    is_random = any(node.op_type in _DRAWS for node in case.model.graph.node)
    try:
        model = with_dynamic_sizes(case.model) if is_dynamic else case.model
        prepared = onnx_backend.prepare(model, target=target)
        for inputs, outputs in case.data_sets:
            results, expected = prepared.run(_array(list(inputs))), _array(list(outputs))
            assert [len(x) for x in results if isinstance(x, list)] == [
                len(x) for x in expected if isinstance(x, list)
            ]
            results, expected = tree_leaves(list(results)), tree_leaves(expected)
            if is_random:
                assert [(x.shape, x.dtype) for x in results] == [
                    (x.shape, x.dtype) for x in expected
                ]
            else:
                atol = _NOISE.get(case.name, case.atol)
                Runner.assert_similar_outputs(expected, results, case.rtol, atol)
    except tallow.CompileError as error:
        return REFUSED if re.search("node (for )?['\"]", str(error)) else WRONG, str(error)
    except Exception as error:
        return WRONG, f"{type(error).__name__}: {error}"
    return INCOMPARABLE if is_random or case.name in _NOISE else PASSED, ""


def main():
    parser = argparse.ArgumentParser(prog="scripts/onnx-conformance", description=__doc__)
    add = parser.add_argument
    add("pattern", nargs="?", default="", help="a regular expression for the tests' names")
    add("--target", default="cpu", choices=TARGETS)
    add("--dynamic", action="store_true", help="make the sizes of the float inputs dynamic")
    add("--every", type=int, default=1, metavar="N", help="run only each Nth test")
    add(
        "--results",
        type=Path,
        help="keeps the verdicts; a later run repeats only what did not pass",
    )
    options = parser.parse_args()
    use_test_devices()

    names = [name for name in load_cases() if re.search(options.pattern, name)][:: options.every]
    has_log = options.results and options.results.exists()
    verdicts = dict(map(json.loads, options.results.read_text().splitlines())) if has_log else {}
    for name in (x for x in names if verdicts.get(x) not in (PASSED, INCOMPARABLE)):
        verdicts[name], reason = judge(load_cases()[name], options.target, options.dynamic)
        if reason:
            print(f"{name}: {verdicts[name]}: {' '.join(reason.split())[:300]}", flush=True)
        if options.results:
            with options.results.open("a") as log:
                print(json.dumps([name, verdicts[name]]), file=log)
    counts = collections.Counter(verdicts[name] for name in names)
    print(
        f"{len(names)} tests:", ", ".join(f"{n} {verdict}" for verdict, n in counts.most_common())
    )
    sys.exit(bool(counts[WRONG]))
