"""What the speed suite measures, and the file that keeps it from one run to the next."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

VERSION = 1


@dataclass(frozen=True)
class Work:
    """In one call."""

    flops: int
    weight_bytes: int


@dataclass(frozen=True)
class Cost:
    """Of a compile. The CPU time includes that of its subprocesses."""

    seconds: float
    cpu_seconds: float


@dataclass
class Entry:
    """One backend on one workload. It has a time, or else the reason why not."""

    failure: str | None = None
    settings: str = ""
    cost: Cost | None = None
    error: float = 0.0  # the largest difference from eager
    seconds: float = 0.0
    megabytes: float = 0.0

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "Entry":
        cost = fields.pop("cost")
        return cls(**fields, cost=cost and Cost(**cost))


@dataclass
class Result:
    """One workload, with the machine's roofline as it was measured in the same rounds."""

    work: Work
    entries: dict[str, Entry]
    flops_per_second: float
    bytes_per_second: float
    one_thread_seconds: float | None  # Tallow's

    @classmethod
    def read(cls, fields: dict[str, Any]) -> "Result":
        entries = {name: Entry.read(entry) for name, entry in fields.pop("entries").items()}
        return cls(Work(**fields.pop("work")), entries, **fields)

    def seconds(self, backend: str) -> float | None:
        entry = self.entries.get(backend)
        return None if not entry or entry.failure else entry.seconds

    def speed_up(self, backend: str, over: str) -> float | None:
        own, other = self.seconds(backend), self.seconds(over)
        return other / own if own and other else None

    @property
    def fma_seconds(self) -> float:
        return self.work.flops / self.flops_per_second

    @property
    def roofline_seconds(self) -> float:
        return max(self.fma_seconds, self.work.weight_bytes / self.bytes_per_second)


@dataclass
class Results:
    cpu: str
    threads: int
    versions: dict[str, str]
    workloads: dict[str, Result] = field(default_factory=dict)

    @classmethod
    def load(cls, path: Path) -> "Results":
        """Raises ValueError if the file is not one that `save` wrote."""
        try:
            fields = json.loads(path.read_bytes())
            if fields.pop("version") != VERSION:
                raise ValueError(f"its version is not {VERSION}")
            workloads = {name: Result.read(row) for name, row in fields.pop("workloads").items()}
            return cls(**fields, workloads=workloads)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"cannot read results from {path}: {error}") from None

    def save(self, path: Path) -> None:
        write_json(path, {"version": VERSION} | dataclasses.asdict(self))


def write_json(path: Path, value: Any) -> None:
    """An interrupted run leaves the file as it was."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value, indent=1) + "\n")
    partial.replace(path)
