"""Lists what the traces of a model took from it, for the check before each call."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph

from tallow._call.places import Place
from tallow._call.watch import Reads
from tallow._call.weights import Weight
from tallow.importer.analysis.aliasing import storage_id
from tallow.importer.analysis.nodes import placeholders
from tallow.importer.capture.program import Captured
from tallow.importer.capture.sources import identity


def _weights(graph: Graph) -> Iterator[torch.Tensor]:
    for node in graph.nodes:
        if node.meta.get("weight") and node.users:
            yield node.meta["weight"][1]
        for region in node.args:
            if isinstance(region, Graph):
                yield from _weights(region)


def _address(place: Place) -> Any:
    return id(place.anchor()), place.steps


def collect_reads(captured: Captured, graph: Graph, followed: list[Place]) -> Reads:
    """The places in `followed` may come to hold other tensors."""
    specs = captured.program.graph_signature.input_specs
    inputs = (x for x, node in zip(specs, placeholders(graph), strict=True) if "input" in node.meta)
    state = {storage_id(captured.weight(spec)[1]) for spec in inputs if spec.target}
    used = set(map(identity, _weights(graph)))
    weights = []
    for sources in captured.reads:
        weights += [Weight(name, array, False) for name, array in sources.arrays]
        for key, tensor in sources.known.items():
            if key in used or (key in sources.places and storage_id(tensor) not in state):
                weights.append(Weight(sources.name_of(key), tensor, key in used))
    exempt = set(map(_address, followed))
    expectations = {
        _address(x.place): x for sources in captured.reads for x in sources.expectations
    }
    return Reads(weights, [x for key, x in expectations.items() if key not in exempt])
