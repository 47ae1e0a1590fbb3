"""Compiles a region again when PyTorch's TF32 settings change.

TorchDynamo does not guard cuDNN's, and eager reads them anew for a backward pass.
"""

import functools
from collections.abc import Callable
from typing import Any

from tallow.dynamo.copies import Caller
from tallow.importer.passes.tf32 import switched_on, tf32_settings
from tallow.importer.region import Region


def following_tf32(region: Region, compile_region: Callable[[Region], Caller]) -> Caller:
    @functools.cache
    def caller(allowed: tuple[str, ...]) -> Caller:
        return compile_region(region.with_tf32(allowed))

    def call(*inputs: Any) -> Any:
        return caller(switched_on(settings))(*inputs)

    settings = tf32_settings(region.graph)
    first = caller(switched_on(settings))
    return call if settings else first
