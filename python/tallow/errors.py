"""The exceptions that Tallow raises: the runtime's, and those of compiling."""

from tallow_runtime.errors import (  # noqa: F401
    ArgumentError,
    DeviceError,
    Error,
    ExecutionError,
    FileError,
    ModuleError,
)


class CompileError(Error):
    """Tallow refuses the program."""


class ExportError(CompileError):
    """PyTorch cannot capture the program. Its own exception is the cause."""


class ChangedError(Error):
    """The model's weights, mode or attributes are no longer those that were compiled."""
