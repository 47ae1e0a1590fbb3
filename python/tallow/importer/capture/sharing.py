"""Works out, from a trace of each method of a model, which of its tensors they share as state."""

import dataclasses
from collections.abc import Hashable, Iterator, Mapping, Sequence

import torch

from tallow.importer.analysis.aliasing import storage_id
from tallow.importer.capture.calls import Call, Shared, Trace
from tallow.importer.capture.sources import Sources, identity, old_tensors
from tallow.importer.capture.state import real_inputs, written_storages


def _reads(trace: Trace, sources: Sources) -> Iterator[tuple[str, torch.Tensor]]:
    """The tracer folds some reads of a constant, so the graph does not show them all."""
    for name, tensor, node in real_inputs(trace.program, sources):
        if node.users:
            yield name, tensor
    for tensor in trace.functions.used.values():
        if isinstance(tensor, torch.Tensor) and identity(tensor) in sources.known:
            yield sources.name_of(identity(tensor)), tensor


def find_shared(traces: Sequence[Trace], views: Sequence[Sources]) -> Shared:
    """A tensor is state if any method changes it, and any method reads it."""
    pairs = list(zip(traces, views, strict=True))
    written = frozenset().union(*(written_storages(x.program, own) for x, own in pairs))
    read: dict[Hashable, tuple[str, torch.Tensor]] = {}
    for name, tensor in (item for pair in pairs for item in _reads(*pair)):
        read.setdefault(identity(tensor), (name, tensor))
    changes = [change for trace in traces for change in trace.changes]
    swaps = [
        (change, {identity(x): (name, x) for name, x in old_tensors(change)})
        for change in changes
        if change.swaps_tensors()
    ]
    replaced = {k: x for _, olds in swaps if olds.keys() & read.keys() for k, x in olds.items()}
    return Shared(
        assigned=frozenset(change.address for change in changes),
        state_places=frozenset(x.address for x, olds in swaps if olds.keys() & replaced.keys()),
        swapped=frozenset(key for _, olds in swaps for key in olds),
        replaced=frozenset(replaced),
        written=written,
        tensors=replaced
        | {key: x for key, x in read.items() if key in replaced or storage_id(x[1]) in written},
    )


def with_shared(trace: Trace, sources: Sources, shared: Shared) -> tuple[Call, bool]:
    """The call that knows of the other methods, and whether it would give another trace."""
    call = trace.call
    inputs = {identity(tensor) for _, tensor, _ in real_inputs(trace.program, sources)}
    missing: Mapping[str, torch.Tensor] = {
        name: tensor for key, (name, tensor) in shared.tensors.items() if key not in inputs
    }
    mutable = frozenset(storage_id(tensor) for _, tensor in shared.tensors.values())
    used = {storage_id(x) for x in trace.functions.used.values() if isinstance(x, torch.Tensor)}
    is_outdated = (
        bool(missing)
        or not mutable & used <= call.mutable
        or any(
            x.address in shared.state_places and x.swaps_tensors() and not x.replaces_state
            for x in trace.changes
        )
    )
    extra = (*call.extra_inputs, *missing.items())
    return dataclasses.replace(
        call, shared=shared, mutable=call.mutable | mutable, extra_inputs=extra
    ), is_outdated
