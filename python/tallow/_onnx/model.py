"""Opens an ONNX model, with the data that it keeps in other files."""

import copy
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from tallow.errors import ArgumentError, CompileError, FileError, ModuleError

_LFS_POINTER = b"version https://git-lfs"


class Model:
    """A `ModelProto`, which is never changed, and the folders in which its data may lie."""

    def __init__(self, source: Any) -> None:
        self._path: Path | None = None
        self._is_callers = isinstance(source, onnx.ModelProto)
        self._stamps: dict[Path, tuple[int, int]] = {}  # of the data files, when first read
        if isinstance(source, onnx.ModelProto):
            self.proto, what = source, "the model"
        elif isinstance(source, bytes | bytearray):
            self.proto, what = _parse(bytes(source), "the model"), "the model"
        elif isinstance(source, str | os.PathLike):
            self._path = Path(os.fsdecode(source)).absolute()
            what = os.fsdecode(source)
            try:
                self.proto = _parse(self._path.read_bytes(), what)
            except OSError as error:
                raise FileError(f"cannot read {what}: {error.strerror}") from error
        else:
            kind = type(source).__name__
            raise ArgumentError(f"the model must be a path, a ModelProto or its bytes, not {kind}")
        if not (self.proto.graph.output and self.proto.opset_import):
            lacks = "names no opset" if self.proto.graph.output else "has no graph with outputs"
            raise ModuleError(f"{what} is truncated, or is not an ONNX model: it {lacks}")
        if self.proto.ir_version > onnx.IR_VERSION:
            raise CompileError(
                f"{what} has the IR version {self.proto.ir_version}, but the newest that onnx "
                f"{onnx.__version__} reads is {onnx.IR_VERSION}"
            )

    def detached(self) -> "Model":
        """The model as it is now, for reading after the caller may have changed its proto."""
        return Model(copy.deepcopy(self.proto)) if self._is_callers else self

    def inputs(self) -> list[Any]:
        """Those that a call gives. One with an initializer is a weight."""
        graph = self.proto.graph
        weights = {x.name for x in graph.initializer}
        weights |= {x.values.name for x in graph.sparse_initializer}
        return [x for x in graph.input if x.name not in weights]

    def loaded(self, tensor: Any) -> Any:
        """The tensor, or a copy of it that holds its external data."""
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return tensor
        entries = {entry.key: entry.value for entry in tensor.external_data}
        path = self._locate(tensor.name, entries.get("location", ""))
        damaged = f"the data of the tensor {tensor.name!r} in {path}"
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode):
                raise ModuleError(f"{damaged} cannot be read: that is not a regular file")
            stamp = status.st_size, status.st_mtime_ns
            if self._stamps.setdefault(path, stamp) != stamp:
                raise FileError(f"{damaged} has changed since the model was compiled")
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", status.st_size - offset))
            if min(offset, length) < 0 or offset + length > status.st_size:
                raise ModuleError(
                    f"{damaged} is truncated: it is {length} bytes at the offset {offset}, "
                    f"but the file has {status.st_size}"
                )
            with path.open("rb") as file:
                file.seek(offset)
                data = file.read(length)
        except OSError as error:
            raise FileError(f"cannot read {damaged}: {error.strerror}") from error
        except ValueError as error:
            raise ModuleError(f"{damaged} has no valid offset and length: {error}") from error
        return onnx.TensorProto(
            name=tensor.name, data_type=tensor.data_type, dims=tensor.dims, raw_data=data
        )

    def _locate(self, name: str, location: str) -> Path:
        """If the model is a link, as in Hugging Face's cache, its real folder counts too."""
        if self._path is None:
            raise ArgumentError(
                f"the tensor {name!r} has its data in the file {location!r}: pass the model's "
                "path, or load it together with its external data"
            )
        folders = self._path.parent.resolve(), self._path.resolve().parent
        is_relative = location and "\0" not in location and not os.path.isabs(location)
        if is_relative and ".." not in Path(os.path.normpath(location)).parts:
            path = Path(os.path.realpath(self._path.parent / location))
            if any(map(path.is_relative_to, folders)):
                return path
        raise ModuleError(
            f"the tensor {name!r} has its data in {location!r}, but external data must lie in or "
            f"under the model's folder, {self._path.parent}"
        )


def _parse(data: bytes, what: str) -> Any:
    if data.startswith(_LFS_POINTER):
        raise ModuleError(f"{what} is a Git LFS pointer, and not the model: run `git lfs pull`")
    try:
        return onnx.load_model_from_string(data)
    except DecodeError as error:
        raise ModuleError(f"{what} is damaged, truncated, or not an ONNX model: {error}") from error


def nodes_in(nodes: Any) -> Iterator[Any]:
    """With those of their branches and loop bodies."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from nodes_in(attribute.g.node)


def label_of(node: Any) -> str:
    """A node need not have a name, but its outputs do."""
    kind = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    if node.name or not node.output:
        return f"node {node.name!r} ({kind})"
    return f"node for {node.output[0]!r} ({kind})"
