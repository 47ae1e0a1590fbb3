"""The figures of the suites for quantised models: each beside a peer's, and against a target."""

import dataclasses
import json
from dataclasses import dataclass, field
from pathlib import Path

from bench.harness.report import table
from bench.harness.results import write_json


@dataclass(frozen=True)
class Comparison:
    """A speed has a least ratio to the peer's, and an error or a size a greatest."""

    measure: str
    ours: float
    theirs: float
    peer: str
    least: float | None = None
    most: float | None = None
    in_float: float | None = None  # Tallow's speed on the float model

    @property
    def ratio(self) -> float:
        return self.ours / self.theirs

    @property
    def target(self) -> str:
        if self.least:
            return f"at least {self.least:g}"
        return f"at most {self.most:g}" if self.most else ""

    @property
    def verdict(self) -> str:
        is_met = (self.least or 0) <= self.ratio <= (self.most or self.ratio)
        return self.target and ("met" if is_met else "open")


@dataclass
class Comparisons:
    machine: str
    workloads: dict[str, list[Comparison]] = field(default_factory=dict)
    notes: dict[str, str] = field(default_factory=dict)  # by workload

    @classmethod
    def load(cls, path: Path) -> "Comparisons":
        """Raises ValueError if the file is not one that `save` wrote."""
        try:
            fields = json.loads(path.read_bytes())
            rows = {k: [Comparison(**x) for x in v] for k, v in fields.pop("workloads").items()}
            return cls(**fields, workloads=rows)
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise ValueError(f"cannot read results from {path}: {error}") from None

    def save(self, path: Path) -> None:
        write_json(path, dataclasses.asdict(self))

    def markdown(self) -> str:
        header = "Workload", "Measure", "Tallow", "Peer's", "Ratio", "Target", "Verdict", "Peer"
        rows = [
            [
                "" if i else f"`{name}`",
                x.measure,
                *(f"{n:.0f}" if n >= 1000 else f"{n:#.3g}".rstrip(".") for n in (x.ours, x.theirs)),
                f"{x.ratio:.2f}",
                x.target,
                x.verdict,
                x.peer,
            ]
            for name, own in self.workloads.items()
            for i, x in enumerate(own)
        ]
        notes = "\n".join(f"- `{name}`: {note}" for name, note in self.notes.items())
        return "\n\n".join(filter(None, (f"{self.machine}.", table(header, rows), notes)))
