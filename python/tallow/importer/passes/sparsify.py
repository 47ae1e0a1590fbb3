"""Makes a matmul's dense weight sparse, if it has so many zeros that this pays."""

import math
import operator
from collections.abc import Hashable, Iterable
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import optimization_hint
from torch.fx.node import map_arg

from tallow._call.memory import Geometry
from tallow._call.sparse import is_sparse
from tallow._torch import ignoring_warning
from tallow.importer.analysis.nodes import aten, copy_origin, example

Block = tuple[int, int]

# The position of each matmul's lhs. Its rhs follows.
_MATMULS = {
    aten.linear.default: 0,
    aten.matmul.default: 0,
    aten.mm.default: 0,
    aten.mv.default: 0,
    aten.addmm.default: 1,
    aten.addmv.default: 1,
}
# What may stand between a weight and its matmul. `torch.nn.utils.prune` multiplies by a mask.
_FOLDED = (
    operator.getitem,
    aten.chunk.default,
    aten.mul.Tensor,
    aten.numpy_T.default,
    aten.permute.default,
    aten.split.Tensor,
    aten.split_with_sizes.default,
    aten.t.default,
    aten.to.dtype,
    aten.transpose.int,
)

# The costs are in cycles, and were fitted to a weight of 3072 by 768 on a Zen 3 core with AVX2.
_LANES = 8
_DENSE_FMA = 0.57  # a multiply-add of one vector
_BYTE = 0.1  # of a weight that comes from memory
_PANEL_ELEMENT = 1.2  # putting an element of the dense operand or the result in or out of a panel
_BLOCK = 0.4  # finding a block's column
# The same multiply-add in a sparse matmul, by the shape of its blocks: outputs by inputs. In a
# higher block, more rows share each load of the dense operand.
_SPARSE_FMA = {(1, 1): 1.9, (2, 1): 1.25, (4, 1): 0.9, (16, 1): 0.9, (4, 4): 0.72}
_WORTHWHILE = 0.85  # of the dense cost, since all of this is rough


def predicted_costs(weight: torch.Tensor, tokens: int) -> dict[Block | None, float]:
    """The cycles that a weight of [outputs, inputs] takes in each kind of block, and dense."""
    outputs, inputs = weight.shape
    vectors = math.ceil(tokens / _LANES)
    dense = weight.numel() * max(_DENSE_FMA * tokens / _LANES, _BYTE * weight.element_size())
    costs: dict[Block | None, float] = {None: dense}
    stored = weight != 0
    for (height, width), fma in _SPARSE_FMA.items():
        if outputs % height == 0 and inputs % width == 0:
            grid = stored.reshape(outputs // height, height, inputs // width, width)
            blocks = int(grid.any(1).any(-1).count_nonzero())
            each = height * width * fma * vectors + _BLOCK
            costs[height, width] = blocks * each + _PANEL_ELEMENT * tokens * (outputs + inputs)
    return costs


def choose_block(weight: torch.Tensor, tokens: int) -> Block | None:
    """The quickest blocks, or None if the weight is best left dense."""
    costs = predicted_costs(weight, tokens)
    costs[None] *= _WORTHWHILE
    return min(costs, key=costs.__getitem__)


def sparsify_weights(graphs: Iterable[Graph]) -> None:
    """`Interface` must have marked the weights. The first matmul with each decides for them all."""
    matrices: dict[Hashable, torch.Tensor | None] = {}
    for graph in graphs:
        _sparsify(graph, matrices)


def _sparsify(graph: Graph, matrices: dict[Hashable, torch.Tensor | None]) -> None:
    made: dict[tuple[Node, bool], Node | None] = {}
    for node in list(graph.nodes):
        lhs = _MATMULS.get(node.target)
        if lhs is None or any(map(is_sparse, example(node.all_input_nodes))):
            continue
        for position in (lhs + 1, lhs):
            operand = node.args[position]
            is_transposed = position > lhs and node.target is not aten.linear.default
            if (operand, is_transposed) not in made:
                with graph.inserting_before(node):
                    made[operand, is_transposed] = _sparse_weight(
                        operand, is_transposed, node, matrices
                    )
            if replacement := made[operand, is_transposed]:
                node.update_arg(position, replacement)
                _erase_if_unused(operand)
                break


def _weight_name(node: Node) -> str | None:
    """The name of the first weight that a node is computed from, if it needs nothing else."""
    if "weight" in node.meta:
        name, tensor = node.meta["weight"]
        return None if is_sparse(tensor) or tensor.is_meta else str(name)
    if node.target not in _FOLDED:
        return None
    names = list(map(_weight_name, node.all_input_nodes))
    return names[0] if all(names) else None


def _evaluate(node: Node) -> Any:
    if "weight" in node.meta:
        return node.meta["weight"][1]
    args, kwargs = map_arg((node.args, node.kwargs), _evaluate)
    assert callable(node.target)
    return node.target(*args, **kwargs)


def _recipe(node: Node) -> str:
    """Equal for nodes, of any graphs, that compute the same from the same weights."""
    if "weight" in node.meta:
        return str((Geometry.of(weight := node.meta["weight"][1]), weight.dtype))
    return str((node.target, map_arg((node.args, node.kwargs), _recipe)))


def _sparse_weight(
    operand: Node, is_transposed: bool, matmul: Node, matrices: dict[Hashable, torch.Tensor | None]
) -> Node | None:
    fake = example(operand)
    if fake.dim() != 2 or not fake.is_floating_point() or not (name := _weight_name(operand)):
        return None
    if (key := (_recipe(operand), is_transposed)) not in matrices:
        weight = _evaluate(operand).detach().cpu()
        matrix = _compress(weight.t() if is_transposed else weight, matmul)
        matrices[key] = matrix.t() if is_transposed and matrix is not None else matrix
    if matrices[key] is None:
        return None
    node = matmul.graph.create_node("get_attr", "sparse_weight")
    node.meta = {"val": fake, "weight": (name, matrices[key])}
    copy_origin(node, matmul)
    return node


def _compress(weight: torch.Tensor, matmul: Node) -> torch.Tensor | None:
    results = optimization_hint(example(matmul).numel())
    if not weight.numel() or not (block := choose_block(weight, results // len(weight))):
        return None
    with ignoring_warning("Sparse .* tensor support is in beta"):
        return weight.to_sparse_csr() if block == (1, 1) else weight.to_sparse_bsr(block)


def _erase_if_unused(node: Node) -> None:
    if not node.users and node.op == "call_function":
        operands = node.all_input_nodes
        node.graph.erase_node(node)
        for operand in operands:
            _erase_if_unused(operand)
