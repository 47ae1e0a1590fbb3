"""Which CPUs a module that Python saves has code for, and when that code is compiled."""

import copy
import gc
import pickle
import platform
import tracemalloc
from unittest import mock

import pytest
import safetensors.torch
import torch
from torch import nn

import tallow
from tallow.__main__ import main
from tallow._bindings import runtime
from tallow._bindings.compiler import Program

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the host must be x86-64")

DEFAULT = {"avx2", "avx512"}


@pytest.fixture
def linear():
    return nn.Linear(64, 70).requires_grad_(False), torch.randn(9, 64)


@pytest.fixture
def pipelines():
    """Counts the runs of a pipeline."""
    with mock.patch.object(Program, "run", autospec=True, side_effect=Program.run) as run:
        yield run


def builds_in(folder):
    return set(runtime.Module.from_folder(folder).instruction_sets())


def test_the_other_builds_are_compiled_once_and_only_to_save(linear, pipelines, tmp_path):
    model, x = linear
    compiled = tallow.compile(model, (x,))
    copied = copy.deepcopy(compiled)
    assert pipelines.call_count == 1
    copied.save(tmp_path / "first")
    pickle.loads(pickle.dumps(compiled)).save(tmp_path / "second")
    expected = DEFAULT | {compiled.instruction_set}
    assert builds_in(tmp_path / "first") == builds_in(tmp_path / "second") == expected
    assert pipelines.call_count == len(expected)

    assert tallow.load(tmp_path / "second").instruction_set == compiled.instruction_set
    loaded = tallow.load(tmp_path / "second", instruction_set="avx2")
    assert loaded.instruction_set == "avx2"
    torch.testing.assert_close(loaded(x), model(x))
    with pytest.raises(tallow.Error, match="neon"):
        tallow.load(tmp_path / "second", instruction_set="neon")


def test_the_cache_has_every_build(linear, pipelines, tmp_path, monkeypatch):
    monkeypatch.setenv("TALLOW_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("TALLOW_CACHE_MB")
    model, x = linear
    for _ in range(2):
        pipelines.reset_mock()
        tallow.compile(model, (x,), cpu=["generic", "avx2"]).save(tmp_path / "module")
    assert not pipelines.called and builds_in(tmp_path / "module") == {"generic", "avx2"}
    loaded = tallow.load(tmp_path / "module", instruction_set="generic")
    torch.testing.assert_close(loaded(x), model(x))


@pytest.mark.parametrize("cpu", [[], 3, ["avx2", None], ["avx2", "z80"]])
def test_a_wrong_list_is_refused_before_a_save(linear, cpu):
    with pytest.raises(tallow.ArgumentError, match="`cpu` must be|no CPU target"):
        tallow.compile(linear[0], (linear[1],), cpu=cpu)


def test_embedded_weights_are_not_kept_for_the_save(tmp_path):
    model, x = nn.Linear(512, 512).requires_grad_(False), torch.randn(2, 512)
    text = tallow.export_mlir(model, (x,))
    tracemalloc.start()
    try:
        compiled = tallow.compile_mlir(text)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < model.weight.nbytes / 2
    finally:
        tracemalloc.stop()
    compiled.save(tmp_path)
    assert builds_in(tmp_path) >= DEFAULT
    torch.testing.assert_close(tallow.load(tmp_path, instruction_set="avx2")(x), model(x))


def test_checkpoints_and_the_command_line_have_the_same_default(linear, tmp_path):
    model, x = linear
    safetensors.torch.save_file(model.state_dict(), weights := tmp_path / "w.safetensors")
    tallow.compile_checkpoint(nn.Linear(64, 70, device="meta"), (x,), weights, tmp_path / "a")
    torch.export.save(torch.export.export(model, (x,)), program := tmp_path / "linear.pt2")
    assert main([str(program), "-o", str(tmp_path / "b")]) == 0
    assert main([str(program), "-o", str(tmp_path / "c"), "--cpu=generic,avx2"]) == 0
    assert builds_in(tmp_path / "a") == builds_in(tmp_path / "b") >= DEFAULT
    assert builds_in(tmp_path / "c") == {"generic", "avx2"}
    torch.testing.assert_close(tallow.load(tmp_path / "a", instruction_set="avx2")(x), model(x))
