"""Several functions of one module share its constants, and the state of a context.

`PYTHONPATH=test:test/e2e python test/e2e/runtime/test_contexts.py` freezes such a module, with a
build for each x86-64 target, in the current format.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from commands import as_files, compile_text, run, tool
from tallow_native import PREFIX

INPUTS = Path(__file__).parents[1] / "Inputs"
SOURCE = (INPUTS / "cache.mlir").read_text()
INTERFACES = json.loads((INPUTS / "cache.json").read_text())
W = np.tile(np.arange(80, dtype="f4") % 3, (4, 1))
STATE = {"cache": np.zeros((1024, 80), "f4"), "total": np.ones(80, "f4")}
X = np.arange(12, dtype="f4").reshape(3, 4)
PRINT_PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""

on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="frozen code is for x86-64")


def build(scratch, *arguments, source=SOURCE, interfaces=INTERFACES, state=STATE, **options):
    """Compiles cache.mlir into a folder within `scratch`."""
    safetensors.numpy.save_file({"w": W}, scratch / "w.safetensors")
    (scratch / "interfaces.json").write_text(json.dumps(interfaces))
    files = [f"--weights={scratch}/w.safetensors", f"--interfaces={scratch}/interfaces.json"]
    if state:
        safetensors.numpy.save_file(state, scratch / "state.safetensors")
        files.append(f"--state={scratch}/state.safetensors")
    if options:
        arguments = "-", "-o", scratch / "m", *files, *arguments
        return tool("tallow-compile", *arguments, input=source.encode(), **options)
    return compile_text(source, scratch / "m", *files, *arguments)


def step(scratch, function, *inputs, expected=()):
    """The arguments of one step of tallow-run."""
    folder = scratch / f"step-{len(os.listdir(scratch))}"
    folder.mkdir()
    files = *as_files("input", inputs, folder), *as_files("expected_output", expected, folder)
    return f"--function={function}", *files


def stored(folder):
    (path,) = folder.glob("*.safetensors")
    tensors = safetensors.numpy.load_file(path)
    return {name: x for name, x in tensors.items() if not name.startswith("padding")}


def check_sequence(module, scratch, *arguments):
    y = X @ W
    printed = tool(
        "tallow-run",
        f"--module={module}",
        *step(scratch, "prefill", X[:2], np.array([0, 1]), expected=[y[:2].sum(0)]),
        *step(scratch, "decode", X[2:], np.array([7]), expected=[1 + y.sum(0)]),
        *step(scratch, "peek", expected=[y.sum()]),
        f"--final_state=cache=@{scratch}/cache.npy",
        *arguments,
    )
    assert printed.count("matches") == 3
    cache = STATE["cache"].copy()
    cache[[0, 1, 7]] = y
    np.testing.assert_array_equal(np.load(scratch / "cache.npy"), cache)


@pytest.fixture(scope="module")
def module(tmp_path_factory):
    return build(tmp_path_factory.mktemp("cache"))


@pytest.mark.every_target
def test_contexts_from_c_and_steps_of_tallow_run(each_target, tmp_path):
    module = build(tmp_path, f"--target={each_target}")
    assert tool("test-contexts", module, tmp_path / "saved") == ""
    check_sequence(module, tmp_path)


@on_x86
@pytest.mark.parametrize("folder", sorted(INPUTS.glob("shared-*")), ids=lambda path: path.name)
def test_a_frozen_module_shares_its_state_also_when_saved_again(folder, tmp_path):
    tool("tallow-run", f"--module={folder}", "--function=peek", f"--save={tmp_path}/again")
    check_sequence(folder, tmp_path)
    check_sequence(tmp_path / "again", tmp_path)
    assert len(os.listdir(tmp_path / "again")) == len(os.listdir(folder))


@on_x86
def test_the_functions_of_an_older_module_keep_their_own_state(tmp_path):
    y, module = X @ W, INPUTS / "private-format-3"
    listed = tool("tallow-run", f"--module={module}", "--list_state").splitlines()
    assert [x.split(":")[0] for x in listed] == ["cache", "total", "decode.total", "decode.cache"]
    for calls in (1, 2):
        tool(
            "tallow-run",
            f"--module={module}",
            *step(tmp_path, "prefill", X, np.arange(3), expected=[y.sum(0)]),
            *step(tmp_path, "decode", X[:1], np.array([0]), expected=[1 + calls * y[0]]),
            f"--save={tmp_path}/again",
        )
        module = tmp_path / "again"


def test_the_weight_is_stored_once_and_zero_state_not_at_all(module):
    constant, total = stored(module).values()
    assert constant.sum() + total.sum() == W.sum() + 80


def test_zero_state_takes_no_memory_until_it_is_written(tmp_path):
    module = build(tmp_path, source=SOURCE.replace("1024", "4000000"), state=None)
    arguments = step(tmp_path, "decode", X[:1], np.array([3_000_000]), expected=[X[0] @ W])
    command = [PREFIX / "bin/tallow-run", f"--module={module}", *arguments]
    # A child of this process would count this one's peak as its own.
    printed = subprocess.check_output([sys.executable, "-S", "-c", PRINT_PEAK, *command])
    assert int(printed.split()[-1]) < 100_000  # KiB, of the cache's 1,250,000


def test_tallow_run_lists_sets_and_prints_state(module, tmp_path):
    def call(*arguments, **options):
        return tool("tallow-run", f"--module={module}", *arguments, **options)

    assert call("--list_state") == "cache: f32[1024, 80]\ntotal: f32[80]\n"
    np.save(tmp_path / "ones.npy", np.ones((1024, 80), "f4", order="F"))
    printed = call("--function=peek", f"--state=cache=@{tmp_path}/ones.npy", "--final_state=total")
    assert printed.startswith("output 0: f32[] = 81920\nstate total: f32[80] = 1 1")
    wrong = f"--state=total=@{tmp_path}/ones.npy"
    assert "the state 'total' should have rank 1" in call("--function=peek", wrong, status=1)
    assert "--list_state names it" in call("--function=peek", "--final_state=cash", status=1)
    printed = call("--function=peek", "--function=decode", status=1)
    assert "decode takes 2 input(s)" in printed and "output 0" not in printed


@pytest.mark.parametrize(
    ("function", "inputs", "message"),
    [
        ("peek", [{"state": "total"}], "'total' must have one type .* f32.1024, 80. in 'peek'"),
        ("peek", [{"state": "cache", "order": [1, 0]}], "one order of dimensions"),
        ("peek", [{"state": True}], "interface of 'peek' does not match"),
        ("peek", [{"state": "other"}], "the state 'other' is missing"),
        ("prefill", [{"state": "x"}, {}, {}, {}], "interface of 'prefill' does not match"),
        ("peek", [{"state": "cache", "update": "0"}], r'inputs.0. is .*"0".*integer position'),
        ("decode", [{}, {"state": "cache"}, {"state": "cache"}, {}], "the state 'cache' twice"),
        ("peak", [{}], "describe 'peak', which is no public function"),
    ],
)
def test_interfaces_that_do_not_fit_are_refused(tmp_path, function, inputs, message):
    interfaces = INTERFACES | {function: {"inputs": inputs, "outputs": []}}
    printed = build(tmp_path, "--cpu=host", interfaces=interfaces, status=1)
    assert re.search(message, printed) and not (tmp_path / "m").exists()


TIED = """
func.func @main(%x: tensor<600xf32>) -> (tensor<600xf32>, tensor<600xf32>, tensor<600xf32>) {
  %a = arith.constant dense_resource<a> : tensor<600xf32>
  %b = arith.constant dense_resource<b> : tensor<600xf32>
  %c = arith.constant dense_resource<c> : tensor<600xf32>
  %p = arith.addf %x, %a : tensor<600xf32>
  %q = arith.mulf %x, %b : tensor<600xf32>
  %r = arith.subf %x, %c : tensor<600xf32>
  return %p, %q, %r : tensor<600xf32>, tensor<600xf32>, tensor<600xf32>
}
"""


@pytest.mark.every_target
@pytest.mark.parametrize("odd_one", "ac")
def test_equal_weights_are_stored_once(each_target, odd_one, tmp_path):
    x = np.arange(600, dtype="f4")
    weights = {name: x + (x == 599) * (name == odd_one) for name in "abc"}
    safetensors.numpy.save_file(weights, tmp_path / "w.safetensors")
    options = f"--weights={tmp_path}/w.safetensors", f"--target={each_target}"
    folder = compile_text(TIED, tmp_path / "m", *options)
    expected = x + weights["a"], x * weights["b"], x - weights["c"]
    for again in (tmp_path / "second", tmp_path / "third"):
        assert len(stored(folder)) == 2
        run(folder, [x], f"--save={again}", "--atol=0", "--rtol=0", expected=expected)
        folder = again


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        made = build(Path(temporary), "--cpu=generic,avx2,avx512")
        version = json.loads((made / "manifest.json").read_text())["format_version"]
        shutil.copytree(made, INPUTS / f"shared-format-{version}")
