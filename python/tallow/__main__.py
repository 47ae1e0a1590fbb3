"""Compiles a program that torch.export.save wrote, to a module for tallow.load and tallow-run."""

import argparse
import sys
import zipfile
from pathlib import Path

import torch

import tallow


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["generate"]:
        from tallow import _chat  # It needs Transformers.

        return _chat.main(arguments[1:])
    other = "To chat with a model, see python -m tallow generate --help."
    parser = argparse.ArgumentParser(prog="python -m tallow", description=__doc__, epilog=other)
    parser.add_argument("program", type=Path, help="a .pt2 file, which must be trusted")
    parser.add_argument("-o", "--output", required=True, metavar="FOLDER", help="for the module")
    parser.add_argument("--target", default="cpu", help="cpu (the default), vulkan or cuda")
    cpus = "the CPUs that will run it, with commas; by default avx2 and avx512 on x86-64"
    parser.add_argument("--cpu", metavar="NAMES", help=cpus)
    parser.add_argument("--triple", help="such as aarch64-linux-gnu; by default the CPU's")
    options = parser.parse_args(arguments)
    try:
        with options.program.open("rb") as file:
            if not zipfile.is_zipfile(file):
                raise ValueError("it is truncated, or is not a .pt2 archive")
            file.seek(0)
            program = torch.export.load(file)
    except Exception as error:  # PyTorch's reader raises all kinds.
        print(f"tallow: cannot read {options.program}: {error}", file=sys.stderr)
        return 1
    try:
        choices = {"target": options.target, "cpu": options.cpu, "triple": options.triple}
        tallow.compile(program, **choices).save(options.output)
    except (tallow.Error, MemoryError) as error:
        print(f"tallow: {error}", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
