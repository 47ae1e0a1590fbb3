"""Guards a compiled model against changes to its Python model, for as long as that exists."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tallow._bindings.lifetimes import collecting_afterwards
from tallow._call.attributes import AttributeWatch, Expectation
from tallow._call.weights import Weight, WeightWatch
from tallow._torch import tracing_session
from tallow.errors import ChangedError


@dataclass(frozen=True)
class Reads:
    """All that the traces of a model took from it."""

    weights: list[Weight]
    expectations: list[Expectation]


class Watch:
    """`retrace` gives new reads if the model, as it is now, is still the same program."""

    def __init__(self, reads: Reads, retrace: Callable[[], Reads | None] = lambda: None) -> None:
        self._retrace = retrace
        self._follow(reads)

    def _follow(self, reads: Reads) -> None:
        self._weights = WeightWatch(reads.weights)
        self.attributes = AttributeWatch(reads.expectations)

    def check(self) -> None:
        if self._weights.change() or self.attributes.change():
            # Another thread may only be compiling the model again.
            with collecting_afterwards(), tracing_session():
                self._settle()

    def weight_under(self, tensor: Any) -> str | None:
        return self._weights.weight_under(tensor)

    def _settle(self) -> None:
        weight = self._weights.change()
        if weight and weight.is_in_program:
            raise ChangedError(
                f"the weight '{weight.name}' has changed since the model was compiled: compile it "
                "again. "
                "To keep the old weights, compile a copy.deepcopy of the model; to follow weights "
                'that keep changing, use torch.compile(model, backend="tallow")'
            )
        change = f"'{weight.name}' has other values than it had" if weight else None
        if change := change or self.attributes.change():
            if not (reads := self._retrace()):
                hint = " with train() or eval()" if "training' is" in change else ""
                raise ChangedError(
                    f"{change} when the model was compiled: change it back{hint}, or compile again"
                )
            self._follow(reads)
