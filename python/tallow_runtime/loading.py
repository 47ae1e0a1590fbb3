"""Opens a saved module."""

import os
from typing import Any

from tallow_runtime._bindings import runtime
from tallow_runtime._call.function import Function
from tallow_runtime.errors import ArgumentError
from tallow_runtime.generator import Generator, is_generator
from tallow_runtime.model import Model

_MAX_THREADS = 2**31 - 1


def load(
    folder: str | os.PathLike[str],
    *,
    function: str | None = None,
    threads: int | None = None,
    instruction_set: str | None = None,
    skip_weights_checksum: bool = False,
) -> Any:
    """Opens a saved module as a `Model` or a `Generator`. It holds native code, so trust it first.

    `function` picks one of several. Without `threads`, a call uses `OMP_NUM_THREADS` or else one
    for each CPU that the process may use.

    `instruction_set`, such as "avx2", picks among the module's builds in place of the best that
    this CPU can run. With `skip_weights_checksum` loading reads none of the weights, and so does
    not notice a changed byte among them.
    """
    if threads is not None and not (type(threads) is int and 0 < threads <= _MAX_THREADS):
        raise ArgumentError(f"`threads` must be an integer from 1 up, not {threads!r}")
    module = runtime.Module.from_folder(
        folder, skip_weights_checksum=skip_weights_checksum, instruction_set=instruction_set
    )
    if function is None and is_generator(module):
        return Generator(module, lambda: threads or 0)
    if function is not None and function not in module.names:
        raise ArgumentError(f"`function` must name one of the public functions {module.names}")
    names = module.names if function is None else [function]
    return Model(runtime.Context(module), {x: Function(module, x) for x in names}, threads or 0)
