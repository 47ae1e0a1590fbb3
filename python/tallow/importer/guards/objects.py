"""Lists the weights and Python values that the traces read, which each call guards."""

from collections.abc import Iterator, Sequence

import torch
from torch.fx import Graph

from tallow._call.places import Place
from tallow._call.watch import Reads
from tallow._call.weights import Weight
from tallow.importer.analysis.aliasing import storage_id
from tallow.importer.analysis.nodes import inputs_of
from tallow.importer.capture.program import Captured
from tallow.importer.capture.sources import identity


def _weights(graph: Graph) -> Iterator[torch.Tensor]:
    for node in graph.nodes:
        if node.meta.get("weight") and node.users:
            yield node.meta["weight"][1]
        if "inspected" in node.meta:
            yield node.meta["inspected"]
        for region in node.args:
            if isinstance(region, Graph):
                yield from _weights(region)


def collect_reads(traced: Sequence[tuple[Captured, Graph]], followed: list[Place]) -> Reads:
    """For all the methods of a model. The places in `followed` may come to hold other tensors."""
    state, used = set(), set()
    for captured, graph in traced:
        pairs = inputs_of(captured.program, graph)
        inputs = (spec for spec, node in pairs if "input" in node.meta and spec.target)
        state |= {storage_id(captured.weight(spec)[1]) for spec in inputs}
        used |= set(map(identity, _weights(graph)))
    views = [sources for captured, _ in traced for sources in captured.reads]
    weights = []
    for sources in views:
        weights += [Weight(name, array, False) for name, array in sources.arrays]
        for key, tensor in sources.known.items():
            if key in used or (key in sources.places and storage_id(tensor) not in state):
                places = sources.places.get(key, ())
                weights.append(Weight(sources.name_of(key), tensor, key in used, places))
    exempt = {place.key for place in followed}
    expectations = {x.place.key: x for sources in views for x in sources.expectations}
    return Reads(weights, [x for key, x in expectations.items() if key not in exempt])
