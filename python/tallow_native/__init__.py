"""Finds the compiler's libraries, and starts its tools.

It stands apart from `tallow` so that starting a tool does not import PyTorch.
"""

import functools
import os
import signal
import sys
from pathlib import Path

_HERE = Path(__file__).resolve().parent

# Holds bin and lib. In a wheel it is all that `cmake --install` gives, for CMAKE_PREFIX_PATH.
PREFIX = _HERE if (_HERE / "lib").is_dir() else _HERE.parents[1] / "build"


def _start(tool: str) -> None:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    path = PREFIX / "bin" / tool
    try:
        os.execv(path, [tool, *sys.argv[1:]])
    except OSError as error:
        sys.exit(f"cannot run {path}: {error.strerror}")


opt_main = functools.partial(_start, "tallow-opt")
compile_main = functools.partial(_start, "tallow-compile")
run_main = functools.partial(_start, "tallow-run")
