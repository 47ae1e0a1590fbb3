"""Lets PyTorch trace every product with a sparse matrix, and gives sparse arguments their ports."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, is_fake
from torch.export import ExportedProgram
from torch.fx import Graph, Node
from torch.fx.experimental import proxy_tensor
from torch.utils import _pytree as pytree

from tallow._bindings import abi
from tallow._call import sparse
from tallow._call.signature import ScalarInput, Signature, TensorInput
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten, example, placeholders

# PyTorch's rules for these fix every size, or refuse the layouts that its CPU kernels do.
_AS_DENSE = {
    **{op: op for op in (aten.mm.default, aten.addmm.default, aten.mv.default, aten.addmv.default)},
    aten._sparse_addmm.default: aten.addmm.default,
    aten.expand.default: aten.expand.default,
}


def _dense_like(tensor: torch.Tensor) -> torch.Tensor:
    with getattr(tensor, "fake_mode", contextlib.nullcontext()):
        dense = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return torch.nn.Parameter(dense, False) if isinstance(tensor, torch.nn.Parameter) else dense


@contextlib.contextmanager
def sparse_shape_rules() -> Iterator[None]:
    """Gives an op the shape that it has on dense tensors, where PyTorch has no good rule for it.

    Only the trace sees those dense tensors: the compiler follows for itself which are sparse.
    """
    dispatch, extract = FakeTensorMode._dispatch_impl, proxy_tensor.extract_val

    def dispatch_any_layout(mode: Any, op: Any, types: Any, args: Any, kwargs: Any) -> Any:
        if op is aten.sparse_compressed_tensor.comp_plain_value_size:  # It has no rule at all.
            with mode:
                return args[2].new_empty(args[3], dtype=kwargs.get("dtype"))
        if not any(map(sparse.is_sparse, args)):
            return dispatch(mode, op, types, args, kwargs)
        if op not in _AS_DENSE:
            with contextlib.suppress(RuntimeError):
                return dispatch(mode, op, types, args, kwargs)
        with mode:
            dense = [_dense_like(x) if sparse.is_sparse(x) else x for x in args]
            return _AS_DENSE.get(op, op)(*dense, **kwargs)

    def extract_any_layout(value: Any, **options: Any) -> Any:
        # The original asks a constant for strides, unless its layout is COO.
        return None if sparse.is_sparse(value) and not is_fake(value) else extract(value, **options)

    sparse_mm = aten._sparse_mm.default
    composite = {torch._C.DispatchKey.CompositeImplicitAutograd: torch.mm}
    with (
        mock.patch.object(FakeTensorMode, "_dispatch_impl", dispatch_any_layout),
        mock.patch.object(proxy_tensor, "extract_val", extract_any_layout),
        mock.patch.dict(sparse_mm.py_kernels, composite),
        mock.patch.dict(sparse_mm._dispatch_cache, clear=True),
    ):
        yield


def retrace_as_dense(
    program: ExportedProgram, retrace: Callable[[], ExportedProgram]
) -> ExportedProgram:
    """A trace that removes writes asks each input for its storage, which a sparse one lacks."""
    values = {key: example(node) for key, node in _inputs(program).items()}
    stores: list[dict[str, Any]] = [program.state_dict, program.constants]
    weights = [{key: x for key, x in store.items() if sparse.is_sparse(x)} for store in stores]
    with contextlib.ExitStack() as stack:
        for key, node in _inputs(program).items():
            if sparse.is_sparse(values[key]):
                stack.enter_context(mock.patch.dict(node.meta, val=_dense_like(values[key])))
        for store, originals in zip(stores, weights, strict=True):
            dense = {key: _dense_like(x) for key, x in originals.items()}
            stack.enter_context(mock.patch.dict(store, dense))
        traced = retrace()
        stores = [dict(traced.state_dict) | weights[0], dict(traced.constants) | weights[1]]
    traced._state_dict, traced._constants = stores
    for key, node in _inputs(traced).items():
        if sparse.is_sparse(values.get(key)):
            node.meta["val"] = values[key]
    return traced


def _inputs(program: ExportedProgram) -> dict[Any, Node]:
    """The placeholders, by keys that a second trace keeps."""
    pairs = zip(program.graph_signature.input_specs, placeholders(program.graph), strict=True)
    arguments = itertools.count()
    return {spec.target or next(arguments): node for spec, node in pairs}


def split_sparse_inputs(graph: Graph, signature: Signature, nodes: dict[int, Node]) -> None:
    """Replaces each sparse input by inputs for its parts, as tallow-lower-sparse does."""
    for node in pytree.tree_leaves(graph.output_node().args[0]):
        _refuse_result(node)
    for leaf in [*signature.writes, *(x.leaf for x in signature.outputs if x.leaf is not None)]:
        _refuse_result(nodes[leaf])
    parts = {}
    for leaf, spec in signature.inputs.items():
        if isinstance(spec, TensorInput) and sparse.is_sparse(value := example(nodes[leaf])):
            index_dtype = next(iter(sparse.parts_of(value).values())).dtype
            signature.sparse[leaf] = sparse.SparseInput(
                spec.name, spec.dtype, spec.shape, value.layout, sparse.block_of(value), index_dtype
            )
            parts[leaf] = _ports(signature.sparse[leaf], list(sparse.parts_of(value)))
    places = iter(range(-sum(map(len, parts.values())), 0))
    inputs: dict[int, TensorInput | ScalarInput] = {}
    for leaf, spec in signature.inputs.items():
        inputs |= {next(places): part for part in parts[leaf]} if leaf in parts else {leaf: spec}
    signature.inputs = inputs


def _refuse_result(node: Node) -> None:
    if sparse.is_sparse(example(node)):
        message = "a model can neither return nor write to a sparse tensor: call to_dense() first"
        raise CompileError(f"{message}\n{node.stack_trace or ''}".strip())


def _ports(spec: sparse.SparseInput, names: list[str]) -> list[TensorInput | ScalarInput]:
    indices = (2, abi.DYNAMIC) if spec.layout is torch.sparse_coo else (abi.DYNAMIC,)
    values = (abi.DYNAMIC,) if spec.block == (1, 1) else (abi.DYNAMIC, *spec.block)
    sizes = zip(("rows", "columns"), spec.shape, strict=True)
    return [
        *(TensorInput(f"{spec.name}.{name}", spec.index_dtype, indices) for name in names[:-1]),
        TensorInput(f"{spec.name}.values", spec.dtype, values),
        *(ScalarInput(f"{spec.name}.{name}", int) for name, size in sizes if size == abi.DYNAMIC),
    ]
