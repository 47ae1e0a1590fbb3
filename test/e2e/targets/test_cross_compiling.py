"""Modules that are compiled here for other CPUs, and run under QEMU."""

import ctypes
import io
import json
import math
import platform
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import architectures
import tallow
from commands import compile_text, tool
from harness import assert_agrees
from quantized import PRODUCTS, K, Products, assert_sums_agree, codes_of
from tallow._bindings import abi

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the host must be x86-64")

ROOT = Path(__file__).parents[3]
SYSROOT = Path("/usr/aarch64-linux-gnu")


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """The start-up files are named because the compiler's own ones would need a cross GCC."""
    path = tmp_path_factory.mktemp("aarch64") / "call_routine"
    names = [f"cpu/{name}" for name in ("workspace", "launch_group", "thread_pool", "quota")]
    names += ["base/openmp", "base/memory", "base/tensor"]
    names += ["base/system", "base/entry_point"]
    sources = [ROOT / f"runtime/{name}.c" for name in names]
    libraries = "Scrt1.o crti.o libc.so libm.so.6 libgomp.so.1 crtn.o".split()
    flags = "--target=aarch64-linux-gnu -O1 -D_GNU_SOURCE -mno-outline-atomics -nostdlib".split()
    headers = ["-I", ROOT / "include", "-I", ROOT / "runtime", "-isystem", SYSROOT / "include"]
    files = [Path(__file__).parents[1] / "Inputs/call_routine.c", *sources]
    files += [SYSROOT / "lib" / name for name in libraries]
    subprocess.run(["clang-22", "-fuse-ld=lld", *flags, *headers, *files, "-o", path], check=True)
    return path


def on_aarch64(driver, folder, core="cortex-a53"):
    """The saved module as a function of tensors. The default core has no later extension."""
    (code,), (weights,) = folder.glob("*.so"), folder.glob("*.safetensors")
    stored = dict(safetensors.deserialize(weights.read_bytes()))
    omitted = json.loads((folder / "manifest.json").read_text())["weights"]["omitted"]
    stored |= {name: stored[equal] for name, equal in omitted.items()}
    count = sum(name.startswith("0.constant.") for name in stored)
    constants = b"".join(stored[f"0.constant.{i}"]["data"] for i in range(count))

    def call(*inputs):
        given = [constants]
        for x in map(abi.dense, inputs):
            given += (
                bytes(abi.describe_weight("", x).tensor),
                ctypes.string_at(x.data_ptr(), x.nbytes),
            )
        command = ["qemu-aarch64", "-cpu", core, "-U", "LD_PRELOAD", "-L", SYSROOT, driver, code]
        done = subprocess.run(command, input=b"".join(given), capture_output=True, timeout=600)
        if done.returncode:
            raise RuntimeError(done.stderr.decode())
        stream, results = io.BytesIO(done.stdout), []
        while stream.readinto(header := abi.Tensor()):
            dtype, shape = abi.DTYPES[header.dtype], header.sizes[: header.rank]
            data = bytearray(stream.read(math.prod(shape) * dtype.itemsize))
            results.append(torch.frombuffer(data, dtype=dtype).view(shape))
        return tuple(results) if len(results) > 1 else results[0]

    return call


@pytest.fixture
def cross_compile(driver, tmp_path):
    def compile(model, *args, core="cortex-a53", **options):
        tallow.compile(model, args, triple="aarch64-linux-gnu", **options).save(tmp_path / "m")
        return on_aarch64(driver, tmp_path / "m", core)

    return compile


class EveryKindOfKernel(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.Conv2d(3, 20, 3, padding=1),
            nn.BatchNorm2d(20),
            nn.ReLU(),
            nn.Conv2d(20, 20, 3, groups=20),
            nn.MaxPool2d(2),
        )
        self.positions = nn.Embedding(30, 20)
        self.layer = nn.TransformerEncoderLayer(20, 2, 37, activation="gelu", batch_first=True)
        self.head = nn.Linear(20, 70)

    def forward(self, images, ids):
        tokens = self.layer(self.stem(images).flatten(2).mT + self.positions(ids))
        return tokens, self.head(tokens[0, -1]).log_softmax(0)


def test_aarch64_runs_every_kind_of_kernel_at_any_batch_size(cross_compile):
    model, ids = EveryKindOfKernel().eval(), torch.randperm(30)
    shapes = {0: Dim.DYNAMIC}, None
    compiled = cross_compile(model, torch.randn(2, 3, 13, 14), ids, dynamic_shapes=shapes)
    assert_agrees(compiled, model, torch.randn(3, 3, 13, 14), ids)
    with pytest.raises(RuntimeError, match="out of range|out of bounds"):
        compiled(torch.randn(1, 3, 13, 14), ids + 1)


@pytest.mark.parametrize(
    ("cpu", "core"), [("neon", "cortex-a53"), ("dotprod", "cortex-a76"), ("i8mm", "max")]
)
def test_aarch64_sums_integers_exactly(cpu, core, cross_compile, tmp_path):
    model, codes = Products([PRODUCTS[i] for i in (1, 3, 4)], 21), codes_of((3, K), -128, 127)
    assert_sums_agree(cross_compile(model, codes, cpu=cpu, core=core)(codes), model(codes))
    assert cpu in (tmp_path / "m/manifest.json").read_text()


def test_aarch64_has_every_dtype_and_finds_libm(cross_compile):
    def f(x, y, n):
        products = (F.linear(x.to(t), y.to(t)) for t in (torch.half, torch.bfloat16, torch.double))
        edges = torch.tensor([math.nan, math.inf, -0.0, -math.inf]) * x[0, 0].abs()
        selections = edges.maximum(x[0, :4]), edges.isnan(), x.sort().values, x.argmax(1)
        libm = x.atan2(y[:7]), x.double().exp(), x.fmod(0.3), torch.complex(x, x).sqrt()
        return *products, *selections, *libm, x.double().half(), n // 3, n.to(torch.int8) * 5

    args = torch.randn(7, 19), torch.randn(21, 19), torch.arange(-50, 50)
    assert_agrees(cross_compile(f, *args), f, *args)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["bert", "llama", "bloom", "resnet", "mobilenet_v2", "vit"])
def test_aarch64_runs_models(cross_compile, name):
    whole, make_inputs = architectures.build(name)
    inputs = make_inputs()

    class First(nn.Module):
        def __init__(self):
            super().__init__()
            self.whole = whole

        def forward(self, *args):
            return self.whole(**dict(zip(inputs, args, strict=True)))[0]

    assert_agrees(cross_compile(First(), *inputs.values()), First(), *inputs.values())


@pytest.fixture(scope="module")
def linear():
    """A layer, an input, and the IR with the weights in it."""
    model, x = nn.Linear(9, 70).requires_grad_(False), torch.randn(5, 9)
    return model, x, tallow.export_mlir(model, (x,))


def test_tallow_compile_takes_a_cpu_by_its_name(driver, linear, tmp_path):
    model, x, text = linear
    compile_text(text, tmp_path, "--cpu=Neoverse-N1", "--triple=AArch64-linux-gnu")
    assert_agrees(on_aarch64(driver, tmp_path), model, x)
    with pytest.raises(tallow.ModuleError, match="compiled for aarch64, but this CPU is x86_64"):
        tallow.load(tmp_path)


@pytest.mark.parametrize(("cpu", "oldest"), [("generic", "Nehalem"), ("znver2", "Haswell")])
def test_a_module_runs_on_the_oldest_cpu_of_its_kind(linear, tmp_path, cpu, oldest):
    model, x, text = linear
    compile_text(text, tmp_path / "m", f"--cpu={cpu}")
    np.save(tmp_path / "x.npy", x)
    command = ["qemu-x86_64", "-cpu", oldest, abi.BUILD / "bin/tallow-run", "--module=m"]
    subprocess.run([*command, "--input=@x.npy", "--output=@y.npy"], cwd=tmp_path, check=True)
    assert_agrees(lambda _: torch.from_numpy(np.load(tmp_path / "y.npy")), model, x)


def test_a_model_for_another_cpu_is_called_here_and_saved_for_there(linear, tmp_path):
    model, x, text = linear
    compiled = tallow.compile_mlir(text, cpu="sapphirerapids")
    assert_agrees(compiled, model, x)
    compiled.save(tmp_path)
    assert "avx512bw" in json.loads((tmp_path / "manifest.json").read_text())["cpu_features"]
    listing = ["llvm-objdump-22", "--disassemble", *tmp_path.glob("*.so")]
    assert b"%zmm" in subprocess.check_output(listing)


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ({"cpu": "z80"}, "no CPU target 'z80'"),
        ({"cpu": "i386"}, "no CPU target 'i386'"),
        ({"cpu": "avx2", "triple": "aarch64-linux-gnu"}, "'avx2' is x86_64, but the triple"),
        ({"triple": "riscv64-linux-gnu"}, "the triples are"),
        ({"triple": "aarch64_be-linux-gnu"}, "the triples are"),
        ({"triple": "aarch64-apple-darwin"}, "the triples are"),
    ],
)
def test_a_cpu_that_cannot_be_compiled_for_is_refused(linear, tmp_path, choice, message):
    with pytest.raises(tallow.ArgumentError, match=message):
        tallow.compile_mlir(linear[2], **choice)
    options = (f"--{name}={value}" for name, value in choice.items())
    source = linear[2].encode()
    assert message in tool("tallow-compile", "-", "-o", tmp_path, *options, input=source, status=1)
