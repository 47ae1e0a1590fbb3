"""Opens a GGUF file, or all the parts of a split one, and refuses one that is damaged."""

import functools
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import torch
import transformers as hf
from transformers.integrations.gguf import read_gguf_metadata

from tallow._bindings import abi
from tallow._gguf.formats import FLOATS, QUANTIZED
from tallow.errors import CompileError, FileError, ModuleError

_FIRST_PART = re.compile(r"(.*)-00001(-of-\d{5}\.gguf)", re.IGNORECASE | re.DOTALL)


class Stored(NamedTuple):
    kind: str  # a key of FLOATS or QUANTIZED
    shape: tuple[int, ...]
    data: torch.Tensor  # a view of the file, with the bytes of each row on its last dim


class _Reader(gguf.GGUFReader):  # type: ignore[misc]
    """It slices its file twice for each token, which an array does faster than a memmap."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, np.asarray(value) if name == "data" else value)


class GgufFile:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(os.fsdecode(abi.encode_path(path, "path")))
        self.metadata, self.tensors = _read(self.path)
        if "general.architecture" not in self.metadata or self.metadata.get("split.no"):
            raise ModuleError(f"{self.path} names no architecture, or is not a model's first part")
        self.architecture = str(self.metadata["general.architecture"])
        for part in self._later_parts():
            self.tensors |= _read(part)[1]

    def _later_parts(self) -> list[Path]:
        if (count := self.metadata.get("split.count")) in (None, 0, 1):
            return []
        match = _FIRST_PART.fullmatch(self.path.name)
        if not match or count != int(match[2][4:9]):
            name = f"NAME-00001-of-{count:0>5}.gguf"
            raise ModuleError(f"{self.path} is the first of {count} parts, so name it {name}")
        return [self.path.with_name(f"{match[1]}-{i:05}{match[2]}") for i in range(2, count + 1)]

    @functools.cached_property
    def tokenizer(self) -> Any:
        """None if the file has no vocabulary."""
        if "tokenizer.ggml.tokens" not in self.metadata:
            return None
        try:
            return hf.TokenizersBackend.from_pretrained(self.path.parent, gguf_file=self.path.name)
        except Exception as error:  # The tokenizers package raises this very class.
            message = f"Transformers cannot read the tokenizer in {self.path}: {error}"
            raise ModuleError(message) from error


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Stored]]:
    try:
        with path.open("rb") as file:
            if file.read(4) != b"GGUF":
                raise ModuleError(f"{path} is not a GGUF file")
        _check_header(path)
        # Copy on write, since PyTorch has no read-only tensors.
        reader = _Reader(path, "c")
        metadata = {name: _value(field) for name, field in reader.fields.items()}
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}") from error
    except ModuleError:
        raise
    except Exception as error:  # The readers raise all kinds.
        raise ModuleError(f"{path} is damaged or truncated: {error}") from error

    known = [*FLOATS, *QUANTIZED]
    if others := {
        x.tensor_type.name: x.name for x in reader.tensors if x.tensor_type.name not in known
    }:
        found = " and ".join(f"{kind} ('{name}')" for kind, name in others.items())
        raise CompileError(f"{path} has tensors of type {found}. Tallow takes {', '.join(known)}")
    end = reader.data_offset
    for tensor in sorted(reader.tensors, key=lambda x: x.data_offset):
        if tensor.data_offset != end or not tensor.n_bytes:
            raise ModuleError(f"{path} is damaged: '{tensor.name}' is empty or out of place")
        end += gguf.GGUFWriter.ggml_pad(tensor.n_bytes, int(reader.alignment))
    return metadata, {x.name: _stored(x) for x in reader.tensors}


def _check_header(path: Path) -> None:
    """gguf's reader follows a damaged count past the end of the file for ever, and this stops."""
    try:
        read_gguf_metadata(str(path))
    except ValueError as error:
        if "general.architecture" not in str(error):  # A later part has none.
            raise


def _value(field: Any) -> Any:
    """Of a vocabulary, only its size."""
    is_vocabulary = field.name.startswith("tokenizer.") and len(field.types) > 1
    return len(field.data) if is_vocabulary else field.contents()


def _stored(tensor: Any) -> Stored:
    data = torch.from_numpy(tensor.data.view(np.uint8))
    return Stored(tensor.tensor_type.name, tuple(reversed(tensor.shape.tolist())), data)
