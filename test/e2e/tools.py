"""Runs tallow-compile and tallow-run."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

from tallow.abi import BUILD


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
