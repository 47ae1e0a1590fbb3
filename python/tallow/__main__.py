"""Compiles a model of Transformers, or an exported one, for tallow.load and tallow-run."""

import argparse
import re
import sys
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import tallow
from tallow.gguf_model import is_gguf

_DTYPES = "auto", "float32", "float16", "bfloat16"
_PRETRAINED_OPTIONS = {"quantize": "--quantize", "dtype": "--dtype", "model_class": "--class"}
_PRETRAINED_OPTIONS |= {"max_length": "--max-length", "max_batch": "--max-batch"}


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
    ".onnx": tallow.compile_onnx,
    ".pt2": _compile_program,
}


def _parser() -> argparse.ArgumentParser:
    other = "To chat with a model, see python -m tallow generate --help."
    parser = argparse.ArgumentParser(prog="python -m tallow", description=__doc__, epilog=other)
    add = parser.add_argument
    files = f"a file ({', '.join([*_FILE_COMPILERS, '.gguf'])}), which must be trusted"
    add("model", help=f"a name on the Hugging Face hub, a model's folder, or {files}")
    add("-o", "--output", required=True, metavar="FOLDER", help="for the module")
    add("--target", default="cpu", help="cpu (the default), vulkan or cuda")
    cpus = "the CPUs that will run it, with commas; by default avx2 and avx512 on x86-64"
    add("--cpu", metavar="NAMES", help=cpus)
    add("--triple", help="such as aarch64-linux-gnu; by default the CPU's")
    add = parser.add_argument_group("for an ONNX model").add_argument
    add("--broadcast", action="store_true", help="lets a dynamic size of 1 broadcast; slower")
    add = parser.add_argument_group("for a model of Transformers").add_argument
    weights: Any = {"choices": ("int8", "int4"), "type": str.lower}
    add("--quantize", "--quantise", **weights, help="stores the weights as integers")
    add("--dtype", choices=_DTYPES, type=str.lower, help="by default the checkpoint's")
    head = "such as AutoModel, which has no head; by default the checkpoint's"
    add("--class", dest="model_class", metavar="NAME", help=head)
    add = parser.add_argument_group("for one that can generate").add_argument
    add("--max-length", type=int, metavar="N", help="by default 4096, or the model's limit")
    add("--max-batch", type=int, metavar="N", help="by default 8")
    return parser


def _compile(options: argparse.Namespace) -> None:
    path = Path(options.model)
    targets = {"target": options.target, "cpu": options.cpu, "triple": options.triple}
    is_file = path.is_file() or (path.suffix.lower() in _FILE_COMPILERS and not path.is_dir())
    if options.broadcast:
        if path.suffix.lower() != ".onnx":
            raise tallow.ArgumentError("--broadcast is for an ONNX model")
        targets["broadcast"] = True
    if is_file and not is_gguf(path):
        for name, option in _PRETRAINED_OPTIONS.items():
            if getattr(options, name) is not None:
                raise tallow.ArgumentError(f"{option} is for a model of Transformers")
        compile_file = _FILE_COMPILERS.get(path.suffix.lower(), _compile_program)
        compile_file(path, **targets).save(options.output)
    elif not path.exists() and not re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*", options.model):
        raise tallow.FileError(f"cannot read {path}: there is no such file or folder")
    else:
        from tallow import _hub  # It needs Transformers.

        _hub.compile_pretrained(options, **targets)


def main(arguments: list[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["generate"]:
        from tallow import _chat  # It needs Transformers.

        return _chat.main(arguments[1:])
    try:
        _compile(_parser().parse_args(arguments))
    # The last three are Transformers' ways to say that it cannot load a model.
    except (tallow.Error, MemoryError, OSError, ValueError, ImportError) as error:
        print(f"tallow: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
