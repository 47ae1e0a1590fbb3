"""Says what `tallow.quantize` did."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple


class Entry(NamedTuple):
    name: str  # of a parameter
    weights: str  # their format, or why they were left
    activations: str
    bytes_before: int
    bytes_after: int


@dataclass(frozen=True, repr=False)
class QuantizationReport:
    """The matrices that were quantised, and those that were left. Its `str` is a table.

    Each has a `name`, the formats of its `weights` and `activations`, and its `bytes_before` and
    `bytes_after`. Biases and other vectors are always left, and count only in the totals.
    """

    dtype: str
    quantized: tuple[Entry, ...]
    left: tuple[Entry, ...]
    bytes_before: int
    bytes_after: int

    def summary(self) -> str:
        counts = f"{len(self.quantized)} of {len(self.quantized) + len(self.left)} matrices"
        sizes = f"{self.bytes_before / 2**20:.1f} MiB became {self.bytes_after / 2**20:.1f} MiB"
        return f"{self.dtype}: quantised {counts}; {sizes}"

    def __repr__(self) -> str:
        alike = defaultdict(list)
        for entry in (*self.quantized, *self.left):
            pattern = re.sub(r"(?<![^.])\d+(?=\.)", "*", entry.name)
            alike[pattern, entry.weights, entry.activations].append(entry)
        rows = [("Parameter", "Count", "MiB", "Weights", "Activations")]
        for (pattern, *formats), entries in alike.items():
            name = pattern if entries[1:] else entries[0].name
            size = sum(x.bytes_after for x in entries) / 2**20
            rows.append((name, str(len(entries)), f"{size:.1f}", formats[0], formats[1]))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([self.summary(), *lines])
