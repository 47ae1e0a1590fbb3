"""Runs one of PyTorch's tracers, and makes its failure an `ExportError`."""

import warnings
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from torch.export import ExportedProgram

from tallow.errors import ExportError
from tallow.importer.locations import recording_all_frames


def _attribute_path(base: str, target: str) -> str:
    """Stands in for FX's own, which puts a name into Python code without escaping it."""
    for name in target.split("."):
        base = f"{base}.{name}" if name.isidentifier() else f"getattr({base}, {name!r})"
    return base


def run_tracer(trace: Callable[..., ExportedProgram], *args: Any, **kwargs: Any) -> ExportedProgram:
    try:
        with (
            recording_all_frames(),
            mock.patch.object(torch.fx.graph, "_format_target", _attribute_path),
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)  # PyTorch's own use
            return trace(*args, **kwargs)
    except Exception as error:
        raise ExportError(f"torch.export failed: {type(error).__name__}: {error}") from error
