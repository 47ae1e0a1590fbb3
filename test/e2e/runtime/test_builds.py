"""A module holds builds for several CPUs over one copy of its weights, and runs the best."""

import json
import os
import platform
import shutil
import subprocess
from pathlib import Path

import pytest
import torch
from torch import nn

import tallow
from commands import as_files, compile_text, run, tool
from tallow_native import PREFIX

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the host must be x86-64")

FLAGS = set(Path("/proc/cpuinfo").read_text().split())
BEST = "avx512" if "avx512vl" in FLAGS else "avx2" if "avx2" in FLAGS else "generic"
TOLERANCES = "--atol=1e-5", "--rtol=1e-5"


@pytest.fixture(scope="module")
def network():
    """IR whose weights are packed for a convolution and for matmuls, an input and its output."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 20, 3), nn.ReLU(), nn.Flatten(2), nn.Linear(36, 70), nn.Flatten(1)
    model, x = nn.Sequential(*layers, nn.Linear(1400, 9)), torch.randn(1, 3, 8, 8)
    return tallow.export_mlir(model, (x,)), x, model(x).detach()


@pytest.fixture(scope="module")
def default(network, tmp_path_factory):
    return compile_text(network[0], tmp_path_factory.mktemp("default"))


def builds_of(folder):
    return tool("tallow-run", f"--module={folder}", "--list_cpus").splitlines()


def weights_bytes(folder):
    return json.loads((folder / "manifest.json").read_text())["weights"]["bytes"]


def emulate(cpu, folder, *arguments):
    command = ["qemu-x86_64", "-cpu", cpu, PREFIX / "bin/tallow-run", f"--module={folder}"]
    return subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=120)


def test_the_default_has_avx2_and_avx512_over_one_copy_of_the_weights(network, default, tmp_path):
    names = ["generic"] * (BEST == "generic") + ["avx2", "avx512"]
    assert builds_of(default) == [name + " (runs here)" * (name == BEST) for name in names]
    assert weights_bytes(default) == weights_bytes(compile_text(network[0], tmp_path, "--cpu=host"))
    assert builds_of(tmp_path) == [f"{BEST} (runs here)"]
    listings = (["llvm-objdump-22", "-d", path] for path in default.glob("*.so"))
    assert sum(b"%zmm" in subprocess.check_output(command) for command in listings) == 1


def test_the_default_runs_on_an_x86_64_v3_machine(network, default, tmp_path):
    _, x, y = network
    files = *as_files("input", [x], tmp_path), *as_files("expected_output", [y], tmp_path)
    assert "output 0 matches" in emulate("Haswell", default, *files, *TOLERANCES).stdout
    assert "this CPU lacks: avx512f" in emulate("Haswell", default, "--cpu=avx512").stderr
    if BEST != "generic":
        lacking = emulate("Nehalem", default).stderr.partition("this CPU lacks:")[2]
        assert "avx2" in lacking and "avx512" not in lacking


def test_each_build_of_a_list_is_right_and_is_kept_by_another_save(network, tmp_path):
    text, x, y = network
    folder = compile_text(text, tmp_path / "m", "--cpu=neon, host,Haswell,avx2,generic")
    for cpu in {BEST, "generic", "avx2" if BEST == "avx512" else BEST}:
        run(folder, [x], f"--cpu={cpu}", f"--save={tmp_path}/again", *TOLERANCES, expected=[y])
        assert builds_of(tmp_path / "again") == builds_of(folder)
    assert {line.split()[0] for line in builds_of(folder)} == {"neon", "generic", "avx2", BEST}
    assert "compiled for aarch64" in run(folder, [x], "--cpu=neon", status=1)
    assert "no build for the CPU 'z80'; it has neon,generic" in run(
        folder, [x], "--cpu=z80", status=1
    )
    compile_text(text, folder, "--cpu=generic")
    assert len(os.listdir(folder)) == 3


def test_damage_to_a_build_that_does_not_run_is_named(default, tmp_path):
    shutil.copytree(default, tmp_path, dirs_exist_ok=True)
    (path,) = tmp_path.glob("*.1.so")
    path.write_bytes(path.read_bytes()[:-1] + b"\1")
    assert ".1.so does not match the manifest's checksum" in run(
        tmp_path, [], "--cpu=avx2", status=1
    )


def test_a_gpu_module_has_one_build_for_each_architecture(network, tmp_path):
    text, x, y = network
    assert builds_of(compile_text(text, tmp_path, "--target=vulkan")) == ["generic (runs here)"]
    compile_text(text, tmp_path, "--target=vulkan", "--cpu=neon,avx2,avx512")
    assert builds_of(tmp_path) == ["neon", "generic (runs here)"]
    run(tmp_path, [x], *TOLERANCES, expected=[y])


@pytest.mark.parametrize("cpus", ["avx2,", "avx2 avx512", "avx2,z80"])
def test_a_malformed_list_is_refused(cpus, tmp_path):
    arguments = "-", "-o", tmp_path, f"--cpu={cpus}"
    printed = tool("tallow-compile", *arguments, input=b"func.func @f() { return }", status=1)
    assert "there is no CPU target" in printed
