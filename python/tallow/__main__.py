"""Compiles a program that torch.export.save wrote, to a module for tallow.load and tallow-run."""

import argparse
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import tallow


def _compile_program(path: Path, **targets: Any) -> Any:
    try:
        with path.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is truncated, or is not a .pt2 archive")
            file.seek(0)
            program = torch.export.load(file)
    except Exception as error:  # PyTorch's reader raises all kinds.
        raise tallow.FileError(f"cannot read {path}: {error}") from error
    return tallow.compile(program, **targets)


# How each kind of file is compiled, by its suffix. Each takes `target`, `cpu` and `triple` too.
_FILE_COMPILERS: dict[str, Callable[..., Any]] = {
    ".pt2": _compile_program,
}


def _parser() -> argparse.ArgumentParser:
    other = "To chat with a model, see python -m tallow generate --help."
    parser = argparse.ArgumentParser(prog="python -m tallow", description=__doc__, epilog=other)
    add = parser.add_argument
    add("model", help=f"a file ({', '.join(_FILE_COMPILERS)}), which must be trusted")
    add("-o", "--output", required=True, metavar="FOLDER", help="for the module")
    add("--target", default="cpu", help="cpu (the default), vulkan or cuda")
    cpus = "the CPUs that will run it, with commas; by default avx2 and avx512 on x86-64"
    add("--cpu", metavar="NAMES", help=cpus)
    add("--triple", help="such as aarch64-linux-gnu; by default the CPU's")
    return parser


def _compile(options: argparse.Namespace) -> None:
    path = Path(options.model)
    targets = {"target": options.target, "cpu": options.cpu, "triple": options.triple}
    compile_file = _FILE_COMPILERS.get(path.suffix.lower(), _compile_program)
    compile_file(path, **targets).save(options.output)


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["generate"]:
        from tallow import _chat  # It needs Transformers.

        return _chat.main(arguments[1:])
    try:
        _compile(_parser().parse_args(arguments))
    except (tallow.Error, MemoryError) as error:
        print(f"tallow: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
