"""Tallow as a backend of `transformers.exporters`. Importing this registers it as "tallow"."""

import zipfile
from collections.abc import MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers.exporters.auto import register_backend
from transformers.exporters.base import HfExporter
from transformers.exporters.configs import ExportConfigMixin
from transformers.exporters.metadata import ExportMetadata
from transformers.exporters.runners.base import ModelRunner

from tallow._serialize import saving
from tallow.api import compile
from tallow.compiled import CompiledModel, from_module
from tallow.errors import ArgumentError, ModuleError
from tallow.quantization import quantize

__all__ = ["TallowConfig", "TallowExporter", "TallowRunner"]


@dataclass
class TallowConfig(ExportConfigMixin):  # type: ignore[misc]
    """`dynamic` frees all sizes, and `quantize` is "int8" or "int4". The rest is `compile`'s."""

    export_format: str = "tallow"
    dynamic: bool = False
    dynamic_shapes: Any = None
    quantize: Any = None
    target: str = "cpu"
    cpu: Any = None
    triple: str | None = None

    quantizer = None  # Transformers asks every config for one of its own.


class TallowExporter(HfExporter):  # type: ignore[misc]
    """Each program is a `CompiledModel`, and is saved as a zip archive of its module."""

    export_format = "tallow"
    config_class = TallowConfig
    program_suffix = ".tallow.zip"
    requires_trust_remote_code = True  # A module holds native code.

    def export_program(
        self, model: Any, sample_inputs: MutableMapping[str, Any], config: TallowConfig
    ) -> tuple[CompiledModel, ExportMetadata]:
        shapes = config.dynamic if config.dynamic_shapes is None else config.dynamic_shapes
        source = quantize(model, config.quantize) if config.quantize else model
        targets = {"target": config.target, "cpu": config.cpu, "triple": config.triple}
        program = compile(source, (), sample_inputs, dynamic_shapes=shapes, **targets)
        metadata = ExportMetadata(
            architecture=type(model).__name__,
            export_dtype=str(program.dtype).removeprefix("torch."),
            export_device=str(program.device),
            kwargs={name: {"container": type(x).__name__} for name, x in sample_inputs.items()},
            in_constants={
                name: x
                for name, x in sample_inputs.items()
                if isinstance(x, bool | int | float | str | None)
            },
        )
        return program, metadata

    @classmethod
    def save_program(cls, program: CompiledModel, path: str | Path) -> None:
        files = saving.saved_files(program.save)
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in files.items():
                archive.writestr(name, data)

    @classmethod
    def load_program(cls, path: str | Path) -> Any:
        try:
            with zipfile.ZipFile(path) as archive:
                files = {Path(name).name: archive.read(name) for name in archive.namelist()}
        except zipfile.BadZipFile as error:
            raise ModuleError(f"{path} is damaged: {error}") from error
        return from_module(saving.open_files(files), None)


class TallowRunner(ModelRunner):  # type: ignore[misc]
    """A compiled model nests its own results, so the metadata has no spec of them."""

    def __init__(self, program: CompiledModel, metadata: ExportMetadata) -> None:
        self.program, self.metadata = program, metadata

    @property
    def device(self) -> torch.device:
        return self.program.device

    @classmethod
    def from_program(
        cls, program: CompiledModel, metadata: ExportMetadata, device: Any = None
    ) -> "TallowRunner":
        if device is not None and torch.device(device).type != program.device.type:
            raise ArgumentError(f"it takes tensors on {program.device}: export it with a `target`")
        return cls(program, metadata)

    def __call__(
        self, share_inputs: bool = True, share_outputs: bool = False, **kwargs: Any
    ) -> Any:
        """Inputs are always read in place, and results are always new."""
        return self.program(**self.metadata.in_constants | kwargs)


register_backend(TallowExporter, TallowRunner)
