"""What was seen of each place at which a function launches a kernel."""

import itertools
from typing import NamedTuple


class Launch(NamedTuple):
    """Times and counts are totals for one call."""

    kernel: str
    module: str  # such as "layers.3.mlp", or empty
    source: str  # "file:line", or empty
    output: str
    seconds: float
    serial_seconds: float
    runs: int
    tasks: int
    flops: float
    bytes: float

    @property
    def scopes(self) -> tuple[str, ...]:
        """The modules around it, the outermost first. Outside any, its source line stands in."""
        if not self.module:
            return (self.source or self.kernel,)
        return tuple(itertools.accumulate(self.module.split("."), "{}.{}".format))


class Run(NamedTuple):
    launch: Launch
    start: float  # in seconds
    seconds: float
