"""A region's code for one choice of frozen weights, and the packed copies of them."""

import contextlib
import functools
import itertools
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from tallow._bindings import abi, lifetimes, runtime
from tallow._bindings.tuning import Tuning
from tallow._call.callers import ModelCaller
from tallow._call.writes import WriteWatch
from tallow._compile import driver, tuning
from tallow.importer import MAIN
from tallow.importer.region import Printed, Region

Caller = Callable[..., Any]

_MEMORY_SHARE = 4  # All copies together take at most one part in so many.
_LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_KEPT_TEXTS = 8

_copies: weakref.WeakSet["Copy"] = weakref.WeakSet()
_lock = threading.Lock()
clock = itertools.count()


@functools.cache
def budget() -> int:
    """In bytes, of the machine's memory or the container's."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    for path in _LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # There is no such file, or no limit.
            limits.append(int(Path(path).read_text()))
    return min(limits) // _MEMORY_SHARE


def _make_room(size: int) -> None:
    """Frees the copies that were used longest ago."""
    with _lock:
        copies = list(_copies)
    for copy in sorted(copies, key=lambda x: -x.last_used):
        size += copy.size if copy.caller else 0
        if size > budget():
            copy.free()


def _shared_object(
    text: str, weights: Mapping[str, Tensor] | None = None, plan: Tuning | None = None
) -> bytes:
    with driver.native_code(text.encode(), weights or {}, tuning=plan) as code:
        return code.path.read_bytes()


class Form:
    """A region whose inputs at `leaves` are weights. It takes the others.

    With `seconds` it is tuned for so long, on `inputs`.
    """

    def __init__(
        self, region: Region, leaves: Sequence[int], inputs: Sequence[Any], seconds: float
    ) -> None:
        self._region, self.leaves = region, leaves
        self.is_weight = list(map(set(leaves).__contains__, range(len(inputs))))
        self.is_argument = [not x for x in self.is_weight]
        self._signature = region.signature_without(set(leaves))
        self._code_for = functools.lru_cache(_KEPT_TEXTS)(_shared_object)
        self._tuned: dict[str, bytes] = {}  # by its text
        plan = tuning.for_call(
            seconds, self._signature, itertools.compress(inputs, self.is_argument)
        )
        self._compile(self._named([inputs[leaf] for leaf in leaves]), plan)

    def _named(self, weights: Sequence[Tensor]) -> dict[str, Tensor]:
        specs = map(self._region.signature.tensor_input, self.leaves)
        return {spec.name: spec.prepare(x) for spec, x in zip(specs, weights, strict=True)}

    def _compile(self, weights: dict[str, Tensor], plan: Tuning | None = None) -> None:
        self._printed: Printed = self._region.print(MAIN, weights)
        text = self._printed.text
        if plan:
            self._tuned[text] = _shared_object(text, weights | self._printed.constants, plan)
        self._code = self._tuned.get(text) or self._code_for(text)

    def load(self, weights: Sequence[Tensor]) -> Caller:
        named = self._named(weights)
        if self._printed.depends_on_values:
            self._compile(named)
        named |= {name: abi.dense_weight(x) for name, x in self._printed.constants.items()}
        with lifetimes.temporary_folder() as folder:
            (path := folder / "module.so").write_bytes(self._code)
            module = runtime.Module.from_code(path, abi.describe_weights(named))
        return ModelCaller(runtime.Function(module, MAIN), self._signature)


class Copy:
    """One model's weights, as they were when they were packed."""

    def __init__(self, form: Form, weights: Sequence[Tensor]) -> None:
        self.size = sum(x.nbytes for x in weights)
        self.calls, self.last_used = 0, next(clock)
        _make_room(self.size)
        itself = weakref.ref(self)

        def end() -> None:
            if copy := itself():
                copy.free()
                copy.has_ended = True

        self.has_ended = False  # Some of the weights no longer exist.
        # The watch comes first, so that it sees what is written meanwhile.
        self.watch = WriteWatch(weights, end)
        self.caller: Caller | None = form.load(weights)
        with _lock:
            _copies.add(self)

    def free(self) -> None:
        self.caller = None
