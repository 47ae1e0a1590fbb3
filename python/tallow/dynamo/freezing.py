"""Lets a graph without a backward pass pack and fold its weights once, and again when they change.

TorchDynamo passes the weights to each call, and may use one graph for several models. So a region
keeps a packed copy for each set of tensors that it meets. Loading one costs dozens of calls, so
weights that keep changing are passed as arguments for a while.
"""

import itertools
import operator
import threading
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node

from tallow import _torch
from tallow._bindings import runtime
from tallow._bindings.spans import can_track_pages
from tallow._call.callers import ModelCaller
from tallow._call.signature import TensorInput
from tallow._compile import driver, tuning
from tallow._torch import is_recording_ops
from tallow.dynamo.copies import Caller, Copy, Form, budget, clock
from tallow.importer import MAIN
from tallow.importer.analysis.aliasing import is_plain_dense
from tallow.importer.analysis.nodes import aten, example, packet_of, placeholders
from tallow.importer.region import Region

_GATHERS = (aten.embedding, aten._embedding_bag, aten._embedding_bag_forward_only)
_CALLS_TO_PAY = 64  # A copy that served fewer was wasted.
_MOST_WASTED = 3  # copies in a row
_FIRST_PAUSE, _LONGEST_PAUSE = 8, 1024  # the calls after which all weights are frozen again
_MOST_COPIES, _MOST_FORMS = 128, 3

Addresses = tuple[int, ...]  # the `id`s of some tensors


def weights_of(module: GraphModule, inputs: Sequence[Any]) -> dict[str, Tensor]:
    """By the names of AOTAutograd's placeholders, the tensors of modules that it only reads."""
    if not inputs or not can_track_pages():  # Hashing them all would cost more than packing saves.
        return {}
    outputs = module.graph.output_node().meta.get("desc", ())
    sources = (getattr(x, "base", x) for x in outputs)  # A subclass is written part by part.
    written = {_position(x.mutated_input) for x in sources if hasattr(x, "mutated_input")}
    if any(i is not None and isinstance(inputs[i], torch.nn.Parameter) for i in written):
        return {}  # It is an optimiser's step.
    weights = {}
    for node in placeholders(module.graph):
        position = _position(source := node.meta.get("desc"))
        if position is None or position in written or not _torch.is_static_input(inputs[position]):
            continue
        value = _part(source, inputs)
        if isinstance(value, Tensor) and not _torch.is_fake(value) and is_plain_dense(value):
            weights[node.name] = value
    return weights


def _position(source: Any) -> int | None:
    """That of the input which a placeholder is, or is a part of."""
    if isinstance(source, _torch.SubclassGetAttrAOTInput):
        return _position(source.base)
    return source.idx if isinstance(source, _torch.PlainAOTInput) else None


def _part(source: Any, inputs: Sequence[Any]) -> Any:
    if isinstance(source, _torch.PlainAOTInput):
        return inputs[source.idx]
    return getattr(_part(source.base, inputs), source.attr)


def region_caller(
    region: Region,
    weights: Mapping[str, Tensor],
    pipeline: str,
    seconds: float = 0,
    example: Sequence[Any] = (),
) -> Caller:
    """Compiles a region, which takes all its inputs at each call. `seconds` is for tuning."""
    inputs = [weights.get(name) for name in region.signature.names]
    nodes = placeholders(region.graph)
    sizes = {
        leaf: value.nbytes
        for leaf, spec in region.signature.inputs.items()
        if (value := inputs[leaf]) is not None and _can_freeze(nodes[leaf], spec, value)
    }
    if sizes and sum(sizes.values()) <= budget():
        return _Freezer(region, sizes, example or inputs, seconds)
    printed = region.print(MAIN, {})
    plan = tuning.for_call(seconds, region.signature, example)
    module, _ = driver.load(printed.text.encode(), printed.constants, pipeline, tuning=plan)
    return ModelCaller(runtime.Function(module, MAIN), region.signature)


def tuned_caller(region: Region, frozen: Collection[str], pipeline: str, seconds: float) -> Caller:
    """Compiles at the first call, since only that has real inputs to time."""
    callers: list[Caller] = []
    lock = threading.Lock()

    def call(*inputs: Any) -> Any:
        with lock:
            if not callers:
                named = zip(region.signature.names, inputs, strict=True)
                weights = {name: x for name, x in named if name in frozen}
                callers.append(region_caller(region, weights, pipeline, seconds, inputs))
        return callers[0](*inputs)

    return call


def _can_freeze(node: Node, spec: Any, value: Tensor) -> bool:
    """A table that is only looked up gains nothing from a copy."""
    layout = (*example(node).shape, *example(node).stride())
    is_static = isinstance(spec, TensorInput) and all(type(x) is int for x in layout)
    is_table = all(packet_of(x) in _GATHERS and x.args[0] is node for x in node.users)
    return is_static and not spec.storage and value.is_cpu and value.numel() > 0 and not is_table


class _Freezer:
    def __init__(
        self, region: Region, sizes: Mapping[int, int], inputs: Sequence[Any], seconds: float
    ) -> None:
        self._region, self._sizes = region, sizes
        self._lock = threading.RLock()
        self._forms: dict[tuple[int, ...], Form] = {}
        self._plain: Caller | None = None
        self._pause, self._wasted = _FIRST_PAUSE, 0
        self._changed: set[int] = set()  # the leaves for which copies were wasted
        first = tuple(sorted(sizes))
        self._forms[first] = Form(region, first, inputs, seconds)
        self._freeze(sizes, inputs)

    def __call__(self, *inputs: Any) -> Any:
        if self._calls_left:
            self._count_down(inputs)
        form, copies = self._current
        if not form or is_recording_ops():
            return self._call_plain(inputs)
        copy = copies.get(tuple(map(id, itertools.compress(inputs, form.is_weight))))
        if not (copy and (caller := copy.caller) and copy.watch.is_unchanged()):
            return self._call_anew(inputs)
        copy.calls += 1
        copy.last_used = next(clock)
        return caller(*itertools.compress(inputs, form.is_argument))

    def _freeze(self, leaves: Iterable[int], inputs: Sequence[Any], calls: int = 0) -> None:
        """From now on those are the weights: for so many calls, or for good."""
        chosen = tuple(sorted(leaves))
        if chosen and chosen not in self._forms and len(self._forms) < _MOST_FORMS:
            self._forms[chosen] = Form(self._region, chosen, inputs, 0)
        self._current: tuple[Form | None, dict[Addresses, Copy]] = self._forms.get(chosen), {}
        self._calls_left = calls

    def _count_down(self, inputs: Sequence[Any]) -> None:
        with self._lock:
            if self._calls_left > 1:
                self._calls_left -= 1
            elif self._calls_left:
                self._freeze(self._sizes, inputs)
                self._wasted = _MOST_WASTED - 1

    def _call_plain(self, inputs: Sequence[Any]) -> Any:
        with self._lock:
            self._plain = plain = self._plain or region_caller(self._region, {}, driver.TO_CPU)
        return plain(*inputs)

    def _call_anew(self, inputs: Sequence[Any]) -> Any:
        with self._lock:
            form, copies = self._current
            if form:
                self._retire(form, copies, inputs)
            if self._wasted >= _MOST_WASTED:
                self._thaw(inputs)
            form, copies = self._current
            caller = None
            if form:
                weights = list(itertools.compress(inputs, form.is_weight))
                copies[tuple(map(id, weights))] = copy = Copy(form, weights)
                caller = copy.caller
        if not (form and caller):
            return self._call_plain(inputs)
        return caller(*itertools.compress(inputs, form.is_argument))

    def _retire(self, form: Form, copies: dict[Addresses, Copy], inputs: Sequence[Any]) -> None:
        """Frees the copy whose place these weights take, unless they are another model's."""
        addresses = tuple(id(inputs[leaf]) for leaf in form.leaves)
        latest = max(copies, key=lambda x: copies[x].last_used, default=addresses)
        moved = list(itertools.compress(form.leaves, map(operator.ne, latest, addresses)))
        if copy := copies.pop(addresses, None):
            self._judge(copy, [form.leaves[i] for i in copy.watch.changed()] or form.leaves)
        elif copies and (copies[latest].has_ended or self._is_minor(moved)):
            self._judge(copies.pop(latest), moved)
        elif len(copies) >= _MOST_COPIES:
            self._judge(copies.pop(min(copies, key=lambda x: copies[x].last_used)), form.leaves)
        for key in [key for key, copy in copies.items() if copy.has_ended]:
            del copies[key]

    def _is_minor(self, leaves: Iterable[int]) -> bool:
        return 2 * sum(self._sizes[leaf] for leaf in leaves) < sum(self._sizes.values())

    def _judge(self, copy: Copy, changed: Iterable[int]) -> None:
        copy.free()
        if copy.calls < _CALLS_TO_PAY:
            self._wasted += 1
            self._changed.update(changed)
        else:
            self._pause, self._wasted, self._changed = _FIRST_PAUSE, 0, set()

    def _thaw(self, inputs: Sequence[Any]) -> None:
        """The weights that have been changing become arguments, and all do if that is most."""
        steady = self._sizes.keys() - self._changed if self._is_minor(self._changed) else ()
        self._freeze(() if self._calls_left else steady, inputs, self._pause)
        self._pause, self._wasted = min(2 * self._pause, _LONGEST_PAUSE), 0
