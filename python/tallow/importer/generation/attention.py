"""Finds attention over a cache in a graph, however the model spells it.

That is `scaled_dot_product_attention`, or two matmuls with scales, masks, a soft cap and a softmax
between them. The keys and the values may have gone through views that repeat their heads.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint

from tallow._torch import pytree
from tallow.importer.analysis.nodes import (
    SYMBOLIC,
    add_call,
    aten,
    example,
    named_arguments,
    packet_of,
)
from tallow.importer.analysis.sizes import size_expr
from tallow.importer.generation import ops

_CASTS = (aten.to, aten._to_copy, aten.type_as)
_COPIES = (*_CASTS, aten.clone, aten.contiguous, aten.alias)
_RESHAPES = (aten.view, aten.reshape, aten._unsafe_view, aten.flatten, aten.unflatten)
_VIEWS = (*_RESHAPES, aten.expand, aten.unsqueeze, aten.transpose, aten.permute, aten.slice)
_REPEATS = (aten.repeat, aten.repeat_interleave)
_MATMULS = (aten.matmul, aten.bmm)
_SOFTMAXES = (aten.softmax, aten._softmax, aten._safe_softmax)
_HIDING = -30000  # as in KvCache.c


@dataclass
class _Term:
    """A bias to add to the scores, or a bool mask of those to keep or, if `hides`, to drop."""

    node: Node
    factor: float = 1.0
    hides: bool = False


@dataclass
class Attention:
    """The scores are `softcap * tanh(scale * dot)` or else `scale * dot`, plus the terms."""

    query: Node
    keys: Node  # a `cache_update`, as `values` is
    scale: float
    softcap: float | None = None
    terms: list[_Term] = field(default_factory=list)
    heads: int = 0  # of the query

    def multiply(self, factor: float | None) -> bool:
        if factor is None or not 0 < factor < math.inf:
            return False
        if self.softcap is None:
            self.scale *= factor
        else:
            self.softcap *= factor
        for term in self.terms:
            term.factor *= factor
        return True


def _sizes(node: Node) -> list[Any]:
    return list(map(size_expr, example(node).shape))


def _arguments(node: Node) -> dict[str, Any]:
    target: Any = node.target
    return named_arguments(target, node.args, node.kwargs)


def _constant(x: Any) -> float | None:
    """The value of a Python number, or of a constant tensor of rank 0."""
    if not isinstance(x, Node):
        return float(x) if isinstance(x, int | float) else None
    if not isinstance(example(x), torch.Tensor) or example(x).dim():
        return None
    value: float | None
    if "weight" in x.meta:
        value = float(x.meta["weight"][1])
    elif packet_of(x) in (*_COPIES, aten.scalar_tensor):
        value = _constant(x.args[0])
    else:
        value = _constant(x.args[1]) if packet_of(x) is aten.full else None
    return value and torch.tensor(value, dtype=torch.float64).to(example(x).dtype).item()


def _hides(x: Any) -> bool:
    value = _constant(x)
    return value is not None and value < _HIDING


def _is_harmless_cast(node: Node) -> bool:
    """A cast that the op's float32 arithmetic makes needless."""
    dtypes = {example(node).dtype, example(node.args[0]).dtype}
    return len(dtypes) == 1 or dtypes <= {torch.float32, torch.float16, torch.bfloat16}


def _cached_behind(operand: Any, tiled_dim: int, *, is_transposed: bool = False) -> Node | None:
    """The `cache_update` of which the operand repeats each head, and does nothing else."""
    views: list[Node] = []
    node = operand
    while isinstance(node, Node) and packet_of(node) in (*_COPIES, *_VIEWS, *_REPEATS):
        if packet_of(node) not in _COPIES:
            views.insert(0, node)
        elif not _is_harmless_cast(node):
            return None
        node = node.args[0]
    if not isinstance(node, Node) or node.target is not ops.cache_update:
        return None
    sizes = _sizes(operand)
    matrix = sizes[:-3:-1] if is_transposed else sizes[-2:]
    if node.args[4] != tiled_dim or len(sizes) not in (3, 4) or matrix != _sizes(node)[2:]:
        return None
    if not (math.prod(sizes[:-2]) / _sizes(node)[0]).is_Integer:
        return None

    # The views are tried on positions, at the example's sizes.
    def hinted(value: Any) -> Any:
        return pytree.tree_map_only(SYMBOLIC, optimization_hint, example(value))

    shape = list(map(optimization_hint, example(node).shape))
    positions = viewed = torch.arange(math.prod(shape), device="cpu").view(shape)
    for view in views:
        if any(isinstance(example(x), torch.Tensor) for x in view.all_input_nodes[1:]):
            return None
        call: Any = view.target
        viewed = call(viewed.contiguous(), *hinted(view.args[1:]), **hinted(view.kwargs))
    repeats, rest = divmod(viewed.numel(), positions.numel())
    expected = positions.repeat_interleave(repeats, 1).flatten(0, 4 - len(sizes))
    is_same = not rest and torch.equal(viewed.mT if is_transposed else viewed, expected)
    return node if is_same else None


def _only_user(node: Node) -> Node | None:
    users = [x for x in node.users if x.target is not aten.sym_size.int]
    return users[0] if len(users) == 1 else None


def _keeps_matrices(node: Node, before: Node) -> bool:
    if packet_of(node) in _COPIES:
        return node.args[0] is before and _is_harmless_cast(node)
    return packet_of(node) in _RESHAPES and _sizes(node)[-2:] == _sizes(before)[-2:]


def _absorb(found: Attention, node: Node, scores: Node) -> bool:
    """Whether an op on the scores can be a part of the attention, which it then is."""
    if _keeps_matrices(node, scores):
        return example(node).dim() == 3 or _sizes(node)[1:-2] == [found.heads]
    if not isinstance(example(node), torch.Tensor) or _sizes(node) != _sizes(scores):
        return False
    op, given = packet_of(node), _arguments(node)
    is_first = given["self"] is scores if "self" in given else False
    other: Any = given.get("other") if is_first else given.get("self")
    if op is aten.mul:
        return found.multiply(_constant(other))
    if op is aten.div and is_first and not given.get("rounding_mode"):
        return found.multiply(1 / divisor if (divisor := _constant(other)) else None)
    if op is aten.tanh and found.softcap is None and not found.terms:
        found.softcap = 1.0
    elif op is aten.add and given["alpha"] == 1 and isinstance(example(other), torch.Tensor):
        found.terms.append(_Term(other))
        return other is not scores and example(other).is_floating_point()
    elif op is aten.where and _hides(other):
        found.terms.append(_Term(given["condition"], hides=not is_first))
    elif op is aten.masked_fill and is_first and _hides(given["value"]):
        found.terms.append(_Term(given["mask"], hides=True))
    else:
        return op in (aten.max, aten.maximum) and _hides(other)
    return True


def _match_scores(node: Node) -> Attention | None:
    given = _arguments(node)
    query, rhs = node.args[-2:] if packet_of(node) in _MATMULS else node.args[1:3]
    keys = _cached_behind(rhs, ops.KEYS, is_transposed=True)
    if not keys or not isinstance(query, Node) or example(query).dim() != example(rhs).dim():
        return None
    found = Attention(query, keys, 1.0)
    if not found.multiply(_constant(given.get("alpha", 1))):
        return None
    if (beta := _constant(given.get("beta", 0))) is None:
        return None
    found.terms += [_Term(given["self"], beta)] if beta else []
    return found


def _count_heads(found: Attention) -> bool:
    sizes, cached = _sizes(found.query), _sizes(found.keys)
    heads = math.prod(sizes[:-2]) / cached[0]
    found.heads = int(heads) if heads.is_Integer else 0
    is_batched = len(sizes) == 3 or (len(sizes) == 4 and sizes[0] == cached[0])
    return is_batched and found.heads > 0 and found.heads % cached[1] == 0


def match_attention(node: Node) -> tuple[Attention, Node, Node] | None:
    """If it starts at this node: what it does, its values' `cache_update`, and its last node."""
    if node.target is aten.scaled_dot_product_attention.default:
        given = _arguments(node)
        keys = _cached_behind(given["key"], ops.KEYS)
        values = _cached_behind(given["value"], ops.VALUES)
        if not keys or not values or given["is_causal"] or given["dropout_p"]:
            return None
        scale = _sizes(keys)[-1] ** -0.5 if given["scale"] is None else given["scale"]
        terms = [_Term(given["attn_mask"])] if given["attn_mask"] else []
        whole = Attention(given["query"], keys, float(scale), terms=terms)
        return (whole, values, node) if _count_heads(whole) else None
    found = _match_scores(node) if packet_of(node) in (*_MATMULS, aten.baddbmm) else None
    if not found or not _count_heads(found):
        return None
    while (user := _only_user(node)) and packet_of(user) not in _SOFTMAXES:
        if not _absorb(found, user, node):
            return None
        node = user
    if not user or user.args[1] not in (-1, example(user).dim() - 1):
        return None
    node = user
    while (user := _only_user(node)) and _keeps_matrices(user, node):
        node = user
    if not user or packet_of(user) not in _MATMULS or user.args[0] is not node:
        return None
    values = _cached_behind(user.args[1], ops.VALUES)
    is_plain = example(user).dim() == 3 or _sizes(user)[1:-2] == [found.heads]
    return (found, values, user) if values and is_plain else None


def build_attention(
    graph: Graph, found: Attention, caches: tuple[Node, Node], width: int, last: Node
) -> Node:
    """Inserts a `cached_attention` that gives what the last node did."""

    def call(op: Any, *args: Any, **kwargs: Any) -> Node:
        return add_call(graph, op, *args, origin=last, **kwargs)

    def with_heads(x: Node, is_joined: bool) -> Node:
        if is_joined:
            return call(aten.unflatten.int, x, 0, [-1, found.heads])
        return x if example(x).dim() == 4 else with_heads(call(aten.unsqueeze.default, x, 0), False)

    masks = []
    for term in found.terms:
        mask = call(aten.logical_not.default, term.node) if term.hides else term.node
        if term.factor != 1 and example(mask).is_floating_point():
            mask = call(aten.mul.Tensor, mask, term.factor)
        joined = [found.heads * _sizes(found.keys)[0]]
        masks.append(with_heads(mask, _sizes(mask)[:-2] == joined and joined != [1]))
    _, slots, lengths, length, _, is_cross = found.keys.args
    query = with_heads(found.query, example(found.query).dim() == 3)
    cache_arguments = *caches, slots, lengths, masks, length, width, not is_cross
    output = call(ops.cached_attention, query, *cache_arguments, found.scale, found.softcap)
    if example(last).dim() == 3:
        output = call(aten.flatten.using_ints, output, 0, 1)
    if example(last).dtype is not example(output).dtype:
        output = call(aten._to_copy.default, output, dtype=example(last).dtype)
    return output
