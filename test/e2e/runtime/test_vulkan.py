"""The Vulkan runtime: its choice of device, that device's limits, and its checks of the code."""

import math
import os
import re
import shutil
import subprocess

import pytest
import torch
from torch import nn
from torch.export import Dim

import commands
import tallow
from bench.workloads import WORKLOADS
from harness import assert_agrees
from tallow._bindings import runtime
from tallow._bindings.compiler import pipeline_for
from tallow._compile import driver


class Mixed(nn.Module):
    """Its kernels use shared memory, subgroups, and elements of 8, 16 and 64 bits."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(64, 64) for _ in range(6)))

    def forward(self, x):
        y = self.layers(x)
        return y.softmax(1), x.bfloat16(), x > 0, x.double() * 3


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    return Mixed()


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vulkan")
    shapes = [{0: Dim("rows")}]
    tallow.compile(model, (torch.ones(3, 64),), dynamic_shapes=shapes, target="vulkan").save(folder)
    return folder


def failure(folder, rows=2):
    loaded = tallow.load(folder)
    with pytest.raises(tallow.DeviceError) as caught:
        loaded(torch.ones(rows, 64))
    return str(caught.value)


def test_every_binary_passes_spirv_val(folder):
    binaries = list(folder.glob("*.spv"))
    assert len(binaries) > 1
    for binary in binaries:
        subprocess.run(["spirv-val", "--target-env", "vulkan1.2", binary], check=True)


def test_a_validation_message_fails_the_call(capfd):
    source = tallow.export_mlir(torch.neg, (torch.ones(2),)).encode()
    with driver.native_code(source, {}, pipeline=pipeline_for("vulkan")) as code:
        binary = code.path.with_suffix(".0.spv")
        with binary.open("r+b") as file:
            file.seek(5)
            file.write(b"\6")  # the minor version of SPIR-V, which needs Vulkan 1.3
        module = runtime.Module.from_code(code.path, code.weights)
    with pytest.raises(
        tallow.DeviceError, match="validation layer objects.*SPIR-V binary version 1.6"
    ):
        module.device_name()
    assert "version 1.6" in capfd.readouterr().err


def roughen(binary):
    """Makes each division and square root some 2^-22 too small, as a GPU's may be."""
    text = subprocess.check_output(["spirv-dis", binary], text=True)
    text = re.sub(
        r"(%(float|double) = OpTypeFloat \d+)", r"\1\n%rough_\2 = OpConstant %\2 0.99999976", text
    )
    text, count = re.subn(
        r"(%\w+) = (Op(?:FDiv|ExtInst(?=.* Sqrt )) %(float|double) .*)",
        r"\1_exact = \2\n\1 = OpFMul %\3 \1_exact %rough_\3",
        text,
    )
    command = ["spirv-as", "--target-env", "vulkan1.2", "-o", binary, "-"]
    subprocess.run(command, input=text, text=True, check=True)
    return count


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_quotients_and_roots_are_exact_where_the_devices_are_not(dtype, monkeypatch, tmp_path):
    def program(x, y):
        return x / y, torch.div(x, y, rounding_mode="trunc"), x.abs().sqrt(), x // y

    def load_roughened(path, *args, **kwargs):
        for file in path.parent.glob(f"{path.stem}.*"):
            shutil.copy(file, tmp_path)
        changes.extend(map(roughen, tmp_path.glob("*.spv")))
        return load(tmp_path / path.name, *args, **kwargs)

    load, changes = runtime.Module.from_code, []
    monkeypatch.setattr(runtime.Module, "from_code", load_roughened)
    torch.manual_seed(0)
    whole = torch.arange(1, 2001, dtype=dtype)
    x, y = torch.randn(2, 20000, dtype=dtype) * 2.0 ** torch.randint(-40, 40, (2, 20000))
    edges = torch.tensor([1, 2, 4], dtype=dtype)
    edges = torch.cat([edges, edges.nextafter(edges * 0), edges.nextafter(edges * 2)])
    x = torch.cat([whole, whole * whole, edges.repeat(9), x])
    y = torch.cat([whole, -whole, edges.repeat_interleave(9), y])
    quotient, truncated, root, floored = tallow.compile(program, (x, y), target="vulkan")(x, y)
    assert sum(changes)
    assert torch.equal(quotient, x / y) and torch.equal(truncated, (x / y).trunc())
    assert torch.equal(floored, x // y)
    assert torch.equal(root, torch.tensor([math.sqrt(abs(n)) for n in x.tolist()], dtype=dtype))


def test_freeing_a_module_leaves_the_validation_layer_silent(folder, model, capfd):
    assert_agrees(tallow.load(folder), model, torch.randn(5, 64))
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("bits", [128, 256, 512])
def test_reductions_at_each_of_lavapipes_subgroup_sizes(bits, monkeypatch, tmp_path):
    def program(x):
        return x.sum(1) + x[:, :20].amax(1)

    x = torch.arange(3000.0).view(3, 1000)
    tallow.compile(program, (x,), target="vulkan").save(tmp_path)
    monkeypatch.setenv("LP_NATIVE_VECTOR_WIDTH", str(bits))  # It is read once in a process.
    assert commands.outputs(tmp_path, [x.numpy()])[0].tolist() == program(x).tolist()


def test_modules_share_a_device_that_outlives_the_first(tmp_path):
    x = torch.randn(4)
    tallow.compile(torch.neg, (x,), target="vulkan").save(tmp_path)
    modules, threads = [tallow.load(tmp_path) for _ in range(12)], []
    for module in modules:
        module(x)
        threads.append(len(os.listdir("/proc/self/task")))  # Each of lavapipe's devices has some.
    assert threads[-1] < threads[0] + 11
    del modules[:-1]
    assert torch.equal(module(x), -x)


def test_weights_are_uploaded_once(folder, model, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "copy")
    loaded = tallow.load(copy)
    loaded(torch.ones(2, 64))
    [weights] = copy.glob("*.safetensors")
    with weights.open("r+b") as file:  # The module has it mapped.
        file.write(bytes(weights.stat().st_size))
    assert_agrees(loaded, model, torch.randn(2, 64))


@pytest.mark.parametrize(
    ("limits", "rows"),
    [
        ("maxComputeWorkGroupCount=2", 300),
        # The weights need several buffers, and they and the results pass through staging in parts.
        ("MAXMEMORYALLOCATIONSIZE = 40000, maxComputeWorkGroupCount=1", 70),
    ],
)
def test_grids_and_transfers_are_split_to_fit(folder, model, monkeypatch, limits, rows):
    monkeypatch.setenv("TALLOW_VULKAN_LIMITS", limits)
    loaded = tallow.load(folder)
    for size in (rows, 1, rows):
        assert_agrees(loaded, model, torch.randn(size, 64))


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ("maxMemoryAllocationSize=40000", "of 256000 bytes, but the maxMemoryAllocationSize"),
        ("maxMemoryAllocationCount=2", "more buffers than the maxMemoryAllocationCount"),
        ("maxComputeSharedMemorySize=64", "maxComputeSharedMemorySize is 64, but the module needs"),
        ("maxComputeWorkGroupInvocations=4", "maxComputeWorkGroupInvocations is 4, but"),
        ("maxComputeWorkGroupSize=4", "maxComputeWorkGroupSize is 4, but"),
        ("bufferDeviceAddress=0", "it lacks bufferDeviceAddress"),
        ("shaderFloat64=0,shaderInt64=0", "it lacks shaderFloat64; it lacks shaderInt64"),
        ("storageBuffer8BitAccess=0", "it lacks storageBuffer8BitAccess"),
        ("VK_SUBGROUP_FEATURE_SHUFFLE_BIT=0", "it lacks VK_SUBGROUP_FEATURE_SHUFFLE_BIT"),
        ("computeFullSubgroups=0", "it lacks computeFullSubgroups"),
        ("shaderSignedZeroInfNanPreserveFloat64=0", "lacks shaderSignedZeroInfNanPreserveFloat64"),
        ("maxSpeed=1", "has 'maxSpeed=1', which is not"),
        ("shaderInt8=no", "has 'shaderInt8=no', which is not"),
    ],
)
def test_what_is_in_the_way_is_named(folder, monkeypatch, limits, message):
    monkeypatch.setenv("TALLOW_VULKAN_LIMITS", limits)
    assert message in failure(folder, rows=1000)


def test_a_module_outlives_a_call_that_was_too_large(folder, model, monkeypatch):
    monkeypatch.setenv("TALLOW_VULKAN_LIMITS", "maxMemoryAllocationSize=40000")
    loaded = tallow.load(folder)
    with pytest.raises(tallow.DeviceError):
        loaded(torch.ones(100, 64))  # It fails at its last result, which is the widest.
    assert_agrees(loaded, model, torch.randn(4, 64))


def test_only_the_features_that_the_code_uses_are_needed(monkeypatch):
    monkeypatch.setenv("TALLOW_VULKAN_LIMITS", "shaderFloat64=0,shaderFloat16=0")
    x = torch.randn(9)
    assert_agrees(tallow.compile(torch.relu, (x,), target="vulkan"), torch.relu, x)


def test_a_device_is_chosen_by_its_name_or_its_position(folder, monkeypatch):
    monkeypatch.setenv("TALLOW_VULKAN_DEVICE", "abacus")
    listed = failure(folder).splitlines()[1]
    assert listed.startswith("  0, ") and "TALLOW_VULKAN_DEVICE asks for 'abacus'" in listed
    name = listed.removeprefix("  0, ").partition(": TALLOW")[0]
    for choice in ("0", name[1:].upper()):
        monkeypatch.setenv("TALLOW_VULKAN_DEVICE", choice)
        assert tallow.load(folder).device_name == name


def test_only_a_call_needs_a_driver(monkeypatch, tmp_path):
    x = torch.randn(2, 64)
    with monkeypatch.context() as bare:
        bare.setenv("VK_ICD_FILENAMES", os.devnull)
        model = nn.Linear(64, 3)
        tallow.compile(model, (x,), target="vulkan").save(tmp_path)
        loaded = tallow.load(tmp_path)
        with pytest.raises(tallow.DeviceError, match="no Vulkan driver is installed"):
            loaded(x)
    assert_agrees(loaded, model, x)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda file: file.unlink(), "cannot find the module's file .*0.spv"),
        (lambda file: file.write_bytes(file.read_bytes()[:-4]), "0.spv is truncated"),
        (lambda file: file.write_bytes(file.read_bytes()[::-1]), "0.spv does not match.*checksum"),
    ],
)
def test_a_damaged_binary_is_named(folder, tmp_path, damage, message):
    copy = shutil.copytree(folder, tmp_path / "copy")
    damage(next(copy.glob("*.0.spv")))
    with pytest.raises(tallow.Error, match=message):
        tallow.load(copy)


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_full_size_models(name):
    model, inputs = WORKLOADS[name]()
    assert_agrees(tallow.compile(model, inputs, target="vulkan"), model, *inputs)
