"""The folder of a saved module: tallow-compile, atomic saving, damage, and the C runtime."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

import tallow
from commands import compile_text, invoke, outputs, run, tool, write_manifest, xxh3
from tallow._bindings import runtime
from tallow._bindings.abi import BUILD

FROZEN = Path(__file__).parents[1] / "Inputs"
X = np.arange(1, 5, dtype="f4")
COLUMNS = 4099


def linear(value=None):
    """x @ w + b, with weights of that value embedded, or else only named."""
    text = f"""
    func.func @main(%x: tensor<4xf32>) -> tensor<{COLUMNS}xf32> {{
      %w = arith.constant dense_resource<w> : tensor<4x{COLUMNS}xf32>
      %b = arith.constant dense_resource<"b/é"> : tensor<{COLUMNS}xf32>
      %y = linalg.vecmat ins(%x, %w : tensor<4xf32>, tensor<4x{COLUMNS}xf32>)
                         outs(%b : tensor<{COLUMNS}xf32>) -> tensor<{COLUMNS}xf32>
      return %y : tensor<{COLUMNS}xf32>
    }}
    """
    if value is None:
        return text
    row = np.full(COLUMNS, value, "f4").tobytes().hex()
    blobs = f'w: "0x04000000{row * 4}", "b/é": "0x04000000{row}"'
    return f"{text}{{-# dialect_resources: {{ builtin: {{ {blobs} }} }} #-}}"


def weight_value(folder):
    (y,) = outputs(folder, [X])
    (value,) = set(y / 11)
    return value


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return compile_text(linear(1), tmp_path_factory.mktemp("original"), "--cpu=host")


@pytest.fixture(scope="module")
def other(tmp_path_factory):
    return compile_text(linear(2), tmp_path_factory.mktemp("other"), "--cpu=GENERIC")


@pytest.fixture
def module(original, tmp_path):
    return Path(shutil.copytree(original, tmp_path / "module"))


def file_in(folder, suffix):
    (path,) = Path(folder).glob(f"*.{suffix}")
    return path


def test_bytecode_compiles_into_a_folder_of_any_name(tmp_path):
    source, folder = tmp_path / "m.mlirbc", tmp_path / "a/b 'é\" $x"
    tool("tallow-opt", "--emit-bytecode", "-o", source, input=linear(3).encode())
    tool("tallow-compile", source, f"--output={folder}/", "--target=CPU")
    assert weight_value(folder) == 3
    assert tallow.load(folder)(torch.from_numpy(X)).unique() == 33


def test_weights_come_from_shards(tmp_path):
    w, b = np.random.default_rng(0).integers(9, size=(2, 4, COLUMNS)).astype("f4")
    safetensors.numpy.save_file({"w": w, "unused": np.ones(3, "u2")}, tmp_path / "1.safetensors")
    safetensors.numpy.save_file({"b/é": b[0]}, tmp_path / "2.safetensors")
    for device in ("local-sync", "LOCAL-TASK"):
        folder = compile_text(linear(), tmp_path / "m", f"--weights={tmp_path}")
        run(folder, [X], f"--device={device}", expected=[X @ w + b[0]])

    def refusal(weights):
        arguments = "-", "-o", folder, f"--weights={weights}"
        return tool("tallow-compile", *arguments, input=linear().encode(), status=1)

    assert "the weight 'b/é' is missing" in refusal(tmp_path / "1.safetensors")
    safetensors.numpy.save_file({"w": w.astype("f2"), "b/é": b[0]}, tmp_path / "3.safetensors")
    assert "'w' should be of f32, but is of f16" in refusal(tmp_path / "3.safetensors")
    assert "is in two files" in refusal(tmp_path)
    index = {"weight_map": {"w": "1.safetensors", "b/é": "2.safetensors"}}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps(index))
    run(compile_text(linear(), folder, f"--weights={tmp_path}"), [X], expected=[X @ w + b[0]])
    os.truncate(tmp_path / "2.safetensors", 1000)
    assert "2.safetensors is truncated" in refusal(tmp_path)
    (tmp_path / "2.safetensors").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "2.safetensors is not a safetensors file" in refusal(tmp_path)


def test_tallow_compile_explains_its_failures(tmp_path):
    source, folder = tmp_path / "bad.mlir", tmp_path / "m"
    assert "bad.mlir" in tool("tallow-compile", source, "-o", folder, status=1)
    source.write_text("func.func @f() -> f32 {\n  return %missing : f32\n}")
    printed = tool("tallow-compile", source, "-o", folder, status=1)
    assert f"{source}:2:" in printed and "return %missing" in printed
    assert "no public function" in tool("tallow-compile", "-", "-o", folder, input=b"", status=1)
    assert "-o FOLDER" in tool("tallow-compile", source, status=2)
    source.write_text(linear())
    assert "no CPU target 'z80'" in tool(
        "tallow-compile", source, "-o", folder, "--cpu=z80", status=1
    )
    assert "is missing" in tool("tallow-compile", source, "-o", folder, status=1)
    assert not folder.exists()


def test_the_weights_are_ordinary_safetensors_and_are_mapped(module):
    path = file_in(module, "safetensors")
    assert sum(x.sum() for x in safetensors.numpy.load_file(path).values()) == 5 * COLUMNS
    loaded = tallow.load(module)
    assert str(path) in Path("/proc/self/maps").read_text()
    del loaded
    assert str(path) not in Path("/proc/self/maps").read_text()


def edit_manifest(**changes):
    def edit(folder, _):
        write_manifest(folder, json.loads((folder / "manifest.json").read_text()) | changes)

    return edit


def truncate(suffix):
    return lambda folder, _: os.truncate(file_in(folder, suffix), 200)


def flip_a_bit(suffix):
    def flip(folder, _):
        contents = bytearray(file_in(folder, suffix).read_bytes())
        contents[len(contents) // 2] ^= 1
        file_in(folder, suffix).write_bytes(contents)

    return flip


def swap_weights(folder, _):
    twin = compile_text(linear(2), folder.parent / "twin", "--cpu=host")
    shutil.copy(file_in(twin, "safetensors"), file_in(folder, "safetensors"))


def interface(inputs, outputs):
    return edit_manifest(interfaces={"main": {"inputs": inputs, "outputs": outputs}})


DAMAGE = [
    (truncate("so"), r"\.so is truncated"),
    (truncate("safetensors"), r"\.safetensors is truncated"),
    (truncate("json"), "manifest.json is truncated"),
    (flip_a_bit("so"), r"\.so does not match the manifest's checksum"),
    (flip_a_bit("safetensors"), r"\.safetensors does not match the manifest's checksum"),
    (edit_manifest(format_version=2), "manifest.json is damaged: its weights' checksum"),
    (interface([{"layout": {"strides": [1, 1]}}], []), "interface of 'main' does not match"),
    (swap_weights, "safetensors does not match the manifest: it is another module's"),
    (
        lambda f, other: shutil.copy(file_in(other, "so"), file_in(f, "so")),
        r"\.so .*does not match",
    ),
    (lambda f, _: file_in(f, "so").unlink(), r"cannot find the module's file .*\.so"),
    (lambda f, _: file_in(f, "json").unlink(), "manifest.json: No such file"),
    (edit_manifest(format_version=5, id=[]), "format version 5, which is newer"),
    (edit_manifest(format="other"), "not a Tallow manifest"),
    (edit_manifest(cpu_features=["amx-future", "sve9"]), "this CPU lacks: amx-future sve9"),
    (edit_manifest(architecture="riscv64"), "compiled for riscv64"),
    (edit_manifest(id="../elsewhere"), "manifest.json is damaged"),
    (edit_manifest(code={}), "manifest.json is damaged: .*bytes"),
    (interface([], []), "interface of 'main' does not match"),
    (interface([{"update": 0}], []), "interface of 'main' does not match"),
    (interface([{"order": [1]}], []), "interface of 'main' does not match"),
    (interface([{}], [{"result": 1}]), "interface of 'main' does not match"),
]


@pytest.mark.parametrize(("damage", "message"), DAMAGE)
def test_damage_is_named_and_a_save_mends_it(module, other, damage, message):
    damage(module, other)
    with pytest.raises(tallow.Error, match=message) as raised:
        tallow.load(module)
    assert str(raised.value) in run(module, [X], status=1)
    tallow.load(other).save(module)
    assert weight_value(module) == 2 and len(os.listdir(module)) == 3


def test_every_changed_byte_of_a_manifest_is_noticed(tmp_path):
    shutil.copytree(FROZEN / "format-3", tmp_path, dirs_exist_ok=True)
    with open(tmp_path / "manifest.json", "r+b", buffering=0) as file:
        text = file.read()
        for at, byte in enumerate(text):
            for other in (byte ^ 1, byte ^ 2, ord("\t")):
                os.pwrite(file.fileno(), bytes([other]), at)
                with pytest.raises(tallow.ModuleError):
                    runtime.Module.from_folder(tmp_path, skip_weights_checksum=True)
            os.pwrite(file.fileno(), bytes([byte]), at)
    assert runtime.Module.from_folder(tmp_path).names == ["main"]


def test_the_weights_checksum_may_be_skipped_but_not_renewed(module, tmp_path):
    flip_a_bit("safetensors")(module, None)
    (y,) = outputs(module, [X], "--skip_weights_checksum")
    loaded = tallow.load(module, skip_weights_checksum=True)
    assert loaded(torch.from_numpy(X)).tolist() == y.tolist()
    with pytest.raises(tallow.ModuleError, match="weights does not match the manifest's checksum"):
        loaded.save(tmp_path / "again")


def test_large_weights_are_checked_to_their_end_and_leave_memory(tmp_path):
    weights = torch.arange(2.0**24 + 5)
    tallow.compile(lambda i: weights[i], (torch.tensor([1]),)).save(tmp_path)
    path, loaded = file_in(tmp_path, "safetensors"), tallow.load(tmp_path)
    mapping = Path("/proc/self/smaps").read_text().partition(str(path))[2]
    assert int(mapping.partition("Rss:")[2].split()[0]) < 4096
    assert loaded(torch.tensor([7])) == 7
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    assert manifest["weights"]["checksum"] == xxh3(path.read_bytes())


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_save_that_cannot_finish_leaves_the_old_module(module, other, is_killed):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (40_000, 40_000))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if is_killed else signal.SIG_IGN)

    before = set(os.listdir(module))
    arguments = f"--module={other}", f"--input=@{FROZEN}/x.npy", f"--save={module}"
    status = -signal.SIGXFSZ if is_killed else 1
    printed = tool("tallow-run", *arguments, status=status, preexec_fn=limit_files)
    assert weight_value(module) == 1
    assert is_killed or ("File too large" in printed and set(os.listdir(module)) == before)
    tool("tallow-run", *arguments)
    assert weight_value(module) == 2 and len(os.listdir(module)) == 3


def test_loads_see_a_whole_module_while_saves_race(module, original, other):
    x, first = torch.from_numpy(X), tallow.load(module)

    def save_often(source):
        for _ in range(10):
            source.save(module)

    with ThreadPoolExecutor() as pool:
        saves = [pool.submit(save_often, tallow.load(folder)) for folder in (original, other)]
        while not all(save.done() for save in saves):
            assert tallow.load(module)(x).unique().tolist() in ([11], [22])
    assert [save.exception() for save in saves] == [None, None]
    assert first(x).unique() == 11 and len(os.listdir(module)) == 3


def test_a_save_destroys_nothing_else(module, other, tmp_path):
    loaded = tallow.load(other)
    (module / "tokenizer.safetensors").write_text("kept")
    loaded.save(module)
    assert (module / "tokenizer.safetensors").read_text() == "kept"

    (tmp_path / "site").mkdir()
    foreign = tmp_path / "site" / "manifest.json"
    foreign.write_text('{"id": "a web page"}')
    with pytest.raises(tallow.FileError, match="is not empty, and is not a module"):
        loaded.save(foreign.parent)
    with pytest.raises(OSError, match="Not a directory"):
        loaded.save(foreign)
    assert os.listdir(foreign.parent) == ["manifest.json"] and "web" in foreign.read_text()


def test_the_runtime_stands_alone():
    library = BUILD / "lib" / "libTallowRuntime.so"
    assert library.stat().st_size < 1_000_000
    for path in (library, BUILD / "bin" / "tallow-run"):
        lines = subprocess.check_output(["ldd", path], text=True).splitlines()
        needed = {line.split(".so")[0].strip() for line in lines if "=>" in line}
        assert needed <= {"libc", "libm", "libgomp", "libjansson", "libxxhash"}


def test_the_device_decides_how_many_threads_run(tmp_path):
    text = """
    func.func @main(%x: f32) -> tensor<1000x1000xf32> {
      %y = tensor.splat %x : tensor<1000x1000xf32>
      return %y : tensor<1000x1000xf32>
    }
    """
    module = compile_text(text, tmp_path)
    for device, expected in {"local-sync": 1, "local-task": len(os.sched_getaffinity(0))}.items():
        arguments = f"--module={module}", "--input=1", f"--device={device}", "--benchmark=0.5"
        most = 0
        with subprocess.Popen([BUILD / "bin" / "tallow-run", *arguments]) as process:
            while process.poll() is None:
                most = max(most, len(os.listdir(f"/proc/{process.pid}/task")))
                time.sleep(0.01)
        assert (process.returncode, most) == (0, min(expected, 256))


def test_the_c_example_calls_from_threads(original):
    sums = [line.split()[-1] for line in tool("tallow-example", original).splitlines()]
    assert sums == [str(COLUMNS * (total + 1)) for total in (10, 26, 42)]


def test_dlpack_tensors_may_have_any_strides(tmp_path):
    def f(image, total, flags):
        total += image.sum(1)
        return image * 2, ~flags, flags, total

    image = torch.randint(9, (2, 3, 4, 5), dtype=torch.uint8)
    examples = image.to(memory_format=torch.channels_last), torch.zeros(2, 4, 5), torch.ones(3) > 0
    tallow.compile(f, examples).save(tmp_path)
    module = runtime.Module.from_folder(tmp_path)
    for x in (image, examples[0], image[:1].expand_as(image)):
        memory, flags = torch.randn(5, 9, 2), torch.tensor([1, 1, 0, 0, 1, 0]).bool()[::2]
        twin = memory.clone()
        actual = invoke(module, x, memory[:, 1::2].permute(2, 1, 0), flags)
        expected = f(x, twin[:, 1::2].permute(2, 1, 0), flags)
        torch.testing.assert_close((*actual, memory), (*expected, twin))
    with pytest.raises(tallow.ArgumentError, match="0 'image' should be of u8, but is of i8"):
        invoke(module, image.char(), *examples[1:])
    with pytest.raises(tallow.ArgumentError, match="size 5 in dimension 3, but has 4"):
        invoke(module, image[..., :4], *examples[1:])
    with pytest.raises(tallow.ArgumentError, match="input 1 is written to, so it must not share"):
        invoke(module, image, examples[1], examples[1].view(torch.bool).flatten()[-3:])
