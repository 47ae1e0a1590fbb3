"""Classical machine learning: features, counts of n-grams, and decision trees."""

import itertools
import math
import operator
from collections.abc import Sequence

import torch
from torch.nn.utils.rnn import pad_sequence

from tallow._onnx.ops.reductions import softmax
from tallow._onnx.ops.table import ML, op, option
from tallow._onnx.trace.control_flow import loop
from tallow._onnx.trace.sizes import Size, size_max
from tallow._onnx.trace.values import Value, call, cat, constant, full, known, stack, where
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten

_MOST_COUNTED = {"TF": math.inf, "IDF": 1, "TFIDF": math.inf}
_MEMBER = 6
_BRANCHES = {
    0: operator.le,
    1: operator.lt,
    2: operator.ge,
    3: operator.gt,
    4: Value.equals,
    5: lambda x, y: ~x.equals(y),
    _MEMBER: None,
}
_AGGREGATES = {0: "mean", 1: "sum", 2: "amin", 3: "amax"}
_TRANSFORMS = {0: lambda x: x, 1: lambda x: softmax(x, 1), 2: lambda x: call(aten.sigmoid, x)}


@op("ArrayFeatureExtractor", domain=ML)
def extract_features(x: Value, indices: Value) -> Value:
    """As in ONNX Runtime, a vector gives a matrix of one row."""
    return (x.unsqueeze(0) if x.rank == 1 else x).take(-1, indices.reshape(indices.numel))


@op("Binarizer", domain=ML)
def binarize(x: Value, *, threshold: float = 0.0) -> Value:
    return ((x if x.dtype.is_floating_point else x.to(torch.float64)) > threshold).to(x.dtype)


def _count_grams(x: Value, grams: Value, gap: int) -> Value:
    """How often each row of `grams` is in each of `x`, with its tokens `gap` apart."""
    length = grams.shape[1]
    starts = size_max(x.shape[-1] - (length - 1) * gap, 0)
    x = x.pad([(0, (length - 1) * gap)])
    is_found = constant(True)
    for i in range(length):
        is_found &= x.narrow(-1, i * gap, starts).unsqueeze(-2).equals(grams.narrow(1, i, 1))
    return is_found.to(torch.float32).sum([-1], False)


@op("TfIdfVectorizer")
def tf_idf(
    x: Value,
    *,
    mode: str,
    min_gram_length: int,
    max_gram_length: int,
    max_skip_count: int,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int],
    weights: Sequence[float] = (),
) -> Value:
    counts = []
    for length, ends in enumerate(itertools.pairwise([*ngram_counts, len(pool_int64s)]), 1):
        grams = constant(pool_int64s[slice(*ends)], torch.int64).reshape(-1, length)
        gaps = range(1, max_skip_count + 2) if length > 1 else [1]
        counts.append(full([*x.shape[:-1], grams.shape[0]], 0, torch.float32))
        for gap in gaps if min_gram_length <= length <= max_gram_length else ():
            counts[-1] += _count_grams(x.to(torch.int64), grams, gap)
    found = cat(counts, -1).minimum(option("mode", mode, _MOST_COUNTED))
    found = found * constant(weights, torch.float32) if weights and mode != "TF" else found
    y = full([*x.shape[:-1], max(ngram_indexes) + 1], 0, torch.float32)
    return call(aten.scatter_add, y, -1, constant(ngram_indexes).expand(*found.shape), found)


def _depth(roots: Sequence[int], children: Sequence[Sequence[int]]) -> int:
    """The most branches on the way to a leaf. Only the nodes that branch have children."""
    level = set(roots)
    for depth in range(len(children) + 1):
        if not level:
            return depth
        level = {child for node in level for child in children[node] if child < len(children)}
    raise CompileError("a tree has a cycle")


def _member_sets(modes: torch.Tensor, members: torch.Tensor) -> Value:
    """A row for each node, padded with NaN, which also ends each set among the `members`."""
    sets = iter(members.tensor_split(members.isnan().nonzero().flatten() + 1))
    rows = [next(sets) if mode == _MEMBER else members[:0] for mode in modes.tolist()]
    return constant(pad_sequence(rows, batch_first=True, padding_value=math.nan))


@op("TreeEnsemble", since=5, domain=ML)
def tree_ensemble(
    x: Value,
    *,
    tree_roots: Sequence[int],
    nodes_featureids: Sequence[int],
    nodes_modes: Value,
    nodes_splits: Value,
    nodes_truenodeids: Sequence[int],
    nodes_trueleafs: Sequence[int],
    nodes_falsenodeids: Sequence[int],
    nodes_falseleafs: Sequence[int],
    leaf_targetids: Sequence[int],
    leaf_weights: Value,
    n_targets: int,
    nodes_missing_value_tracks_true: Sequence[int] = (),
    nodes_hitrates: Value | None = None,
    membership_values: Value | None = None,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Value:
    """Every row goes down all trees at once. The leaves are numbered after the other nodes."""
    count, modes = len(nodes_featureids), known(nodes_modes, "the modes")
    sides = (nodes_falsenodeids, nodes_falseleafs), (nodes_truenodeids, nodes_trueleafs)
    children = stack([constant(ids) + constant(is_leaf) * count for ids, is_leaf in sides], 1)
    tests = {mode: option("mode", mode, _BRANCHES) for mode in modes.unique().tolist()}
    sets = membership_values and _member_sets(modes, known(membership_values, "the members"))
    features, takes_nan = map(constant, (nodes_featureids, nodes_missing_value_tracks_true))

    def descend(_: Size, state: list[Value]) -> tuple[None, list[Value], list[Value]]:
        node = state[0].minimum(count - 1)
        value = call(aten.gather, x, 1, features.take(0, node))
        holds = constant(False)
        for mode, test in tests.items():
            if test:
                passes = test(value, nodes_splits.take(0, node))
            elif sets:
                passes = sets.take(0, node).equals(value.unsqueeze(2)).reduce(aten.amax, [2], False)
            else:
                raise CompileError("a node tests for membership, but there are no members")
            holds |= passes & nodes_modes.take(0, node).equals(mode) if len(tests) > 1 else passes
        if any(nodes_missing_value_tracks_true):
            holds |= call(aten.isnan, value) & (takes_nan.take(0, node) > 0)
        child = call(aten.index.Tensor, children, [node, holds.to(torch.int64)])
        return None, [where(state[0] < count, child, state[0])], []

    roots = constant(tree_roots).expand(x.shape[0], len(tree_roots))
    depth = _depth(tree_roots, known(children, "the trees").tolist())
    leaves = loop(depth, None, [roots], descend)[0][0] - count
    aggregate = option("aggregate_function", aggregate_function, _AGGREGATES)
    scores = call(
        aten.scatter_reduce.two,
        full([x.shape[0], n_targets], 0, x.dtype),
        1,
        constant(leaf_targetids).take(0, leaves),
        leaf_weights.take(0, leaves),
        aggregate.replace("mean", "sum"),
        include_self=False,
    )
    scores = scores / len(tree_roots) if aggregate == "mean" else scores
    transformed: Value = option("post_transform", post_transform, _TRANSFORMS)(scores)
    return transformed
