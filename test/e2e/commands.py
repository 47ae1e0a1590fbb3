"""Runs tallow-compile, tallow-run and the C runtime."""

import ctypes
import json
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import torch

from tallow._bindings import runtime
from tallow._bindings.abi import BUILD


def tool(name, *arguments, status=0, **options):
    """Gives all that the tool printed."""
    command = [BUILD / "bin" / name, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, timeout=120, **options)
    printed = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == status, printed
    return printed


def compile_text(text, folder, *arguments, **options):
    tool("tallow-compile", "-", "-o", folder, *arguments, input=text.encode(), **options)
    return folder


def as_files(option, arrays, folder):
    for i, array in enumerate(arrays):
        np.save(Path(folder, f"{option}{i}.npy"), array)
        yield f"--{option}=@{folder}/{option}{i}.npy"


def run(module, inputs=(), *arguments, expected=(), status=0):
    """Calls a module with arrays, and gives what was printed."""
    with tempfile.TemporaryDirectory() as folder:
        files = *as_files("input", inputs, folder), *as_files("expected_output", expected, folder)
        return tool("tallow-run", f"--module={module}", *files, *arguments, status=status)


def outputs(module, inputs=(), *arguments, count=1, status=0):
    """Calls a module with arrays, and gives the first `count` arrays that it wrote."""
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{i}.npy") for i in range(count)]
        run(module, inputs, *arguments, *(f"--output=@{path}" for path in paths), status=status)
        return [np.load(path) for path in paths]


def xxh3(data):
    function = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    function.restype = ctypes.c_uint64
    return f"{function(data, ctypes.c_size_t(len(data))):016x}"


def write_manifest(folder, manifest):
    """With a checksum that fits, so that a load goes on to look at what it says."""
    text = json.dumps(manifest | {"checksum": ""}, indent=1).removesuffix('"\n}')
    Path(folder, "manifest.json").write_text(f'{text}{xxh3(text.encode())}"\n}}')


def invoke(module, *tensors, byte_offset=0):
    """Calls the module's first function with the DLTensors that PyTorch makes of these."""
    address_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    make_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
    name = ctypes.c_char_p(b"dltensor")
    capsules = [torch.utils.dlpack.to_dlpack(tensor) for tensor in tensors]
    addresses = [address_of(("PyCapsule_GetPointer", ctypes.pythonapi))(x, name) for x in capsules]
    inputs = b"".join(
        ctypes.string_at(address, 40) + byte_offset.to_bytes(8, "little") for address in addresses
    )
    results = (ctypes.c_void_p * 8)()
    function, count = ctypes.c_int64(0), ctypes.c_int64(len(tensors))
    library = runtime.library()
    runtime.check(
        library.tallow_module_invoke(module.handle, function, inputs, count, results, None)
    )
    wrap = make_capsule(("PyCapsule_New", ctypes.pythonapi))
    return [torch.from_dlpack(wrap(result, name, None)) for result in results if result]
