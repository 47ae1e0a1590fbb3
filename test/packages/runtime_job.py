"""Runs the frozen modules of every format with `tallow_runtime`, in a process without PyTorch."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from numpy.testing import assert_array_equal

import tallow_runtime

INPUTS = Path(__file__).parents[1] / "e2e" / "Inputs"
WEIGHT = np.arange(20, dtype=np.float32).reshape(4, 5) - 7


def ramp(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


def frozen(pattern):
    """Those for a CPU."""
    manifests = {x: json.loads((x / "manifest.json").read_text()) for x in INPUTS.glob(pattern)}
    folders = [x for x in sorted(manifests) if manifests[x].get("target", "cpu") == "cpu"]
    assert folders
    return folders


def refuses(call, cause):
    try:
        call()
    except tallow_runtime.Error as error:
        assert cause in str(error), error
    else:
        raise AssertionError(f"no error about {cause}")


def check_state_writes_and_nesting(folder):
    model, log = tallow_runtime.load(folder), np.full((3, 5), 2, np.float32)
    for rows, at in (2, 1), (7, 0):
        x, counts = ramp(rows, 4), np.array([1, 150], np.uint8)
        result = model(x, counts=counts, at=np.array([at]))
        log[at] = (x @ WEIGHT).sum(0)
        assert_array_equal(result["y"], np.maximum(x @ WEIGHT, 0), strict=True)
        assert_array_equal(result["rest"][0], log.sum(0))
        assert result["rest"][1] is None and counts.tolist() == [101, 250]
    refuses(lambda: model(ramp(10, 4), np.array([0]), counts), "at most 9")
    refuses(lambda: model(x, np.array([3]), counts), "index")


def check_guards_and_assignments(folder):
    model, seen = tallow_runtime.load(folder), {"a": ramp(1) + 3, "b": ramp(1) + 4}
    total, rows = model(ramp(4, 2), seen)
    assert total.tolist() == [13, 17] and seen.pop("last").tolist() == [3, 4]
    assert_array_equal(rows, ramp(3, 2))
    refuses(lambda: model(ramp(1, 2), seen), "!= 1")
    refuses(lambda: model(ramp(2, 2), dict(reversed(seen.items()))), "order")


def check_methods_and_contexts(folder):
    model, x = tallow_runtime.load(folder), ramp(2, 4)
    total = (x @ WEIGHT).sum(0)
    assert model.add(x) is None
    fresh, clone = model.new_context(), model.clone_context()
    model.add(x=x)
    with tempfile.TemporaryDirectory() as saved:
        model.save(saved)
        reloaded = tallow_runtime.load(saved)
    for context, calls in (fresh, 0), (clone, 1), (model, 2), (reloaded, 2):
        assert_array_equal(context.state["total"], calls * total)
        assert_array_equal(context.score(x[:1])["score"], x[:1] @ WEIGHT * calls * total)
    model.state["total"] = ramp(5)
    assert_array_equal(model["score"](x[:1])["score"], x[:1] @ WEIGHT * ramp(5))
    model.state.reset()
    assert not model.state["total"].any()
    refuses(lambda: model(x), "one of the methods")


def check_generator(folder):
    ids, mask = np.array([[5, 6, 7], [0, 8, 9]]), [[1, 1, 1], [0, 1, 1]]
    generator = tallow_runtime.load(folder)
    tokens = generator.generate(input_ids=ids, attention_mask=mask, max_new_tokens=8)
    assert tokens.tolist() == json.loads((folder / "tokens.json").read_text())
    drawing = {"do_sample": True, "seed": 3, "max_new_tokens": 4}
    wanted = {"return_dict_in_generate": True, "output_logits": True}
    result = generator.new_context().generate(ids[:1], **drawing, **wanted)
    assert_array_equal(result.sequences, generator.generate(ids[:1], **drawing))
    assert type(result.logits[0]) is np.ndarray
    refuses(lambda: generator.generate(ids, num_beams=2), "num_beams")


for pattern, check in {
    "format-*": check_state_writes_and_nesting,
    "guarded-*": check_guards_and_assignments,
    "methods-*": check_methods_and_contexts,
    "*decoder-*": check_generator,
}.items():
    for folder in frozen(pattern):
        check(folder)
assert not {"torch", "tallow", "sympy", "transformers"} & sys.modules.keys()
print("tallow_runtime runs every frozen module")
