"""Finds Tallow's libraries and tools, and names the system package that one of them lacks.

It stands apart from `tallow` so that starting a tool does not import PyTorch.
"""

import ctypes
import functools
import os
import signal
import sys
from pathlib import Path

_HERE = Path(__file__).resolve().parent
_IS_WHEEL = (_HERE / "lib").is_dir()

# Holds bin and lib. In a wheel it is all that `cmake --install` gives, for CMAKE_PREFIX_PATH.
PREFIX = _HERE if _IS_WHEEL else _HERE.parents[1] / "build"

# Debian's package for each library that is loaded with Tallow's own.
_PACKAGES = {
    "libMLIR.so": "libmlir-22",
    "libLLVM.so": "libllvm22",
    "libjansson.so": "libjansson4",
    "libxxhash.so": "libxxhash0",
    "libgomp.so": "libgomp1",
}


def open_library(name: str) -> ctypes.CDLL:
    """Raises an `OSError` that says what to install."""
    path = PREFIX / "lib" / name
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        for library, package in _PACKAGES.items():
            if str(error).startswith(library):
                raise OSError(f"{error}. Install the system package {package}.") from None
        if not _IS_WHEEL and not path.exists():
            raise OSError(f"{error}. scripts/setup builds that library.") from None
        raise


def _start(tool: str, *libraries: str) -> None:
    try:
        for library in libraries:  # The loader would name only a file, and not its package.
            open_library(library)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        os.execv(PREFIX / "bin" / tool, [tool, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"{tool}: {error}")


opt_main = functools.partial(_start, "tallow-opt", "libTallow.so")
compile_main = functools.partial(_start, "tallow-compile", "libTallow.so", "libTallowRuntime.so")
run_main = functools.partial(_start, "tallow-run", "libTallowRuntime.so")
