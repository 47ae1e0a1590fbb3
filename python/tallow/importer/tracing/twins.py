"""Keeps composite ops whole where a tracer would dissolve them.

Only `torch.export` records such an op. Under the other tracers it calls a twin that is opaque, and
the graph gets the op itself back afterwards.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import Graph

from tallow import _torch
from tallow._torch import OpOverload

_twins: dict[OpOverload, OpOverload] = {}


def twin_of(op: OpOverload, rule: Callable[..., Any] = _torch.call_composite_kernel) -> OpOverload:
    """`rule` takes the op and its fake arguments, and gives its results."""
    if op not in _twins:
        _twins[op] = _torch.declare_twin(op, rule)
    return _twins[op]


def replace_twins(graph: Graph) -> None:
    ops: dict[Any, OpOverload] = {twin: op for op, twin in _twins.items()}
    for node in graph.nodes:
        node.target = ops.get(node.target, node.target)
