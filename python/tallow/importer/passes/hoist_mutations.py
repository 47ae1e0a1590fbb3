"""Hoists mutations out of the bodies of `cond` and `while_loop`, ahead of functionalization.

A body works on copies of the operands that it mutates, and gives their new values as further
results. Those are copied into the operands afterwards, which is a mutation like any other.
"""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from tallow import _torch
from tallow._torch import HigherOrderOperator, OpOverload, pytree
from tallow.importer.analysis.aliasing import storages, written_operands
from tallow.importer.analysis.nodes import OpLog, modules_in, placeholders, tensors_in

_COND, _WHILE_LOOP = torch.ops.higher_order.cond, torch.ops.higher_order.while_loop


def hoist_mutations(root: GraphModule) -> None:
    """For a graph of TorchDynamo's or of torch.export's."""
    for module in reversed(modules_in(root)):  # The innermost come first.
        for op, pure in _HOISTED.items():
            for node in module.graph.find_nodes(op="call_function", target=op):
                if written := sorted({i for x in _bodies(node, module) for i in _written(x)}):
                    with module.graph.inserting_before(node):
                        call = module.graph.call_function(pure, (written, *node.args))
                    node.replace_all_uses_with(call, propagate_meta=True)
                    module.graph.erase_node(node)
                    module.recompile()


def _bodies(node: Node, module: GraphModule) -> list[GraphModule]:
    names = (str(x.target) for x in node.all_input_nodes if x.op == "get_attr")
    attributes = (operator.attrgetter(name)(module) for name in names)
    return [x for x in attributes if isinstance(x, GraphModule)]


def _written(body: GraphModule) -> list[int]:
    """The positions of the operands that it writes to."""
    values = [x.meta.get("val", x.meta.get("example_value")) for x in placeholders(body.graph)]
    if not (mode := _torch.detect_fake_mode(tensors_in(values))):
        return []
    sizes = mode.shape_env
    with (
        mode,
        sizes.ignore_fresh_unbacked_symbols() if sizes else contextlib.nullcontext(),
        _torch.enable_python_dispatcher(),
        torch.inference_mode(False),  # In that mode composite ops would hide their writes.
        torch.no_grad(),
        OpLog() as log,
    ):
        copies = pytree.tree_map_only(Tensor, _fresh, values)
        body(*copies)
    written = storages(
        [written_operands(*x[:3]) for x in log.calls if isinstance(x[0], OpOverload)]
    )
    return [i for i, x in enumerate(copies) if storages(x) & written]


def _fresh(x: Tensor) -> Tensor:
    return torch.empty_strided(x.shape, x.stride(), dtype=x.dtype, device=x.device)


def _copied(values: Sequence[Any], positions: Sequence[int]) -> list[Any]:
    return [x.clone() if i in positions else x for i, x in enumerate(values)]


def _run(body: GraphModule, *operands: Any) -> Any:
    """An interpreter keeps the source lines."""
    return Interpreter(body).run(*operands)


def _cond(
    written: list[int], truth: Any, chosen: GraphModule, other: GraphModule, operands: Sequence[Any]
) -> tuple[Any, ...]:
    def pure(branch: GraphModule) -> Callable[..., Any]:
        def run(*given: Any) -> tuple[Any, ...]:
            values = _copied(given, written)
            return *_run(branch, *values), *(values[i] for i in written)

        return run

    results = _COND(truth, pure(chosen), pure(other), tuple(operands))
    for i, value in zip(written, results[-len(written) :], strict=True):
        operands[i].copy_(value)
    return tuple(results[: -len(written)])


def _while_loop(
    written: list[int],
    test: GraphModule,
    body: GraphModule,
    initial: Sequence[Any],
    captured: Sequence[Any],
) -> tuple[Any, ...]:
    """The test may write too, so it runs at the end of each trip, and its answer is carried."""
    operands, count = [*initial, *captured], len(initial)

    def decide(*values: Any) -> Tensor:
        truth = _run(test, *values)
        is_tensor = isinstance(truth, Tensor)
        return truth.clone() if is_tensor else torch.scalar_tensor(truth, dtype=torch.bool)

    def trip(_truth: Tensor, is_first: Tensor, *state: Any) -> tuple[Any, ...]:
        latest = dict(zip(written, state, strict=False))
        given = enumerate(state[len(written) :])
        values = _copied([x if i < count else latest.get(i, x) for i, x in given], written)
        carried = _copied(_run(body, *values), written)
        truth = decide(*carried, *values[count:])
        # What is carried is the caller's own tensor on the first trip alone.
        new = [values[i] if i >= count else values[i].where(is_first, latest[i]) for i in written]
        return truth, torch.zeros_like(is_first), *new, *carried

    enters = decide(*operands)
    state = enters, torch.ones_like(enters), *(operands[i].clone() for i in written), *initial
    results = _WHILE_LOOP(lambda truth, *_: truth.clone(), trip, state, tuple(captured))[2:]
    for i, value in zip(written, results, strict=False):
        operands[i].copy_(value)
    return tuple(results[len(written) :])


class _Hoisted(HigherOrderOperator):
    """Only an op of this kind may take graphs. A trace records what it calls, and not the op."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(f"tallow{function.__name__}")
        self._function = function
        torch.fx.has_side_effect(self)  # Else a call whose results are not used is dropped.

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)


_HOISTED = {_COND: _Hoisted(_cond), _WHILE_LOOP: _Hoisted(_while_loop)}
