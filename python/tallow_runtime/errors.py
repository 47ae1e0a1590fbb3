"""The exceptions of loading and calling a module. `tallow` raises these same ones."""


class Error(RuntimeError):
    """The base of them all."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument is not what the function, or the compiled code, takes."""


class ExecutionError(Error):
    """A check failed while compiled code ran, such as that of an index."""


class DeviceError(Error):
    """A GPU or its driver is missing, lacks a feature, has a limit in the way, or has failed."""


class ModuleError(Error):
    """A saved module or a checkpoint is damaged, or is not for this version or this CPU."""


class FileError(Error, OSError):
    """A file of a saved module or a checkpoint could not be read or written."""
