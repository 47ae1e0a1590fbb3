"""Lets PyTorch trace every matmul with a sparse matrix. Dense models get none of its patches."""

import contextlib
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.fx import Node

from tallow import _torch
from tallow._call import sparse
from tallow._torch import pytree
from tallow.importer.analysis.nodes import aten, example, inputs_of, nodes_in, op_name, tensors_in

# PyTorch's rules for these fix every size, or refuse the layouts that its CPU kernels do.
_AS_DENSE = {
    **{op: op for op in (aten.mm.default, aten.addmm.default, aten.mv.default, aten.addmv.default)},
    aten._sparse_addmm.default: aten.addmm.default,
    aten.expand.default: aten.expand.default,
}
_patched_sessions: weakref.WeakSet[contextlib.ExitStack] = weakref.WeakSet()


def support_sparse(tensors: Iterable[Any], ops: Iterable[Any] = ()) -> None:
    """If any of these is sparse, patches the tracer from now until the session ends."""
    with _torch.disable_function_modes():  # Else each would be told of each look at a layout.
        if not (any(map(sparse.is_sparse, tensors)) or any("sparse" in op_name(x) for x in ops)):
            return
    with _torch.tracing_session() as session:
        if session not in _patched_sessions:
            _patched_sessions.add(session)
            session.enter_context(_torch.patch_uncached_fake_dispatch(_dispatch_any_layout))
            session.enter_context(_torch.patch_extract_val(_extract_any_layout))
            session.enter_context(
                _torch.patch_kernel(aten._sparse_mm.default, lambda _, x, y: x.mm(y))
            )


def support_sparse_in(module: _torch.GraphModule) -> None:
    nodes = nodes_in(module)
    support_sparse(tensors_in(example(nodes)), (x.target for x in nodes if callable(x.target)))


def _dispatch_any_layout(
    dispatch: Any, mode: Any, op: Any, types: Any, args: Any, kwargs: Any
) -> Any:
    """Gives an op the shape that it has on dense tensors, where PyTorch has no good rule for it.

    Only the trace sees those dense tensors: the compiler follows for itself which are sparse.
    """
    if op is aten.sparse_compressed_tensor.comp_plain_value_size:  # It has no rule at all.
        with mode:
            return args[2].new_empty(args[3], dtype=kwargs.get("dtype"))
    if not any(map(sparse.is_sparse, args)):
        return dispatch(mode, op, types, args, kwargs)
    if op not in _AS_DENSE:
        with contextlib.suppress(RuntimeError):
            return dispatch(mode, op, types, args, kwargs)
    with mode:
        return _AS_DENSE.get(op, op)(*map(_as_dense, args), **kwargs)


def _extract_any_layout(extract: Any, value: Any, **options: Any) -> Any:
    """The original asks a constant for strides, unless its layout is COO."""
    return (
        None if sparse.is_sparse(value) and not _torch.is_fake(value) else extract(value, **options)
    )


def _as_dense(tensor: Any) -> Any:
    if not sparse.is_sparse(tensor):
        return tensor
    with getattr(tensor, "fake_mode", contextlib.nullcontext()):
        dense = torch.empty(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    return torch.nn.Parameter(dense, False) if isinstance(tensor, torch.nn.Parameter) else dense


def retrace_as_dense(
    program: ExportedProgram, retrace: Callable[[], ExportedProgram]
) -> ExportedProgram:
    """Functionalization asks each input for its storage, which a sparse one lacks."""
    values = {key: example(node) for key, node in _inputs(program).items()}
    stores: list[dict[str, Any]] = [program.state_dict, program.constants]
    weights = [{key: x for key, x in store.items() if sparse.is_sparse(x)} for store in stores]

    def with_sparse_inputs(changed: ExportedProgram, convert: Callable[[Any], Any]) -> None:
        for key, node in _inputs(changed).items():
            if sparse.is_sparse(values.get(key)):
                node.meta["val"] = convert(values[key])
        pairs = zip((changed.state_dict, changed.constants), weights, strict=True)
        _torch.set_weights(changed, *({**x, **pytree.tree_map(convert, own)} for x, own in pairs))

    with_sparse_inputs(program, _as_dense)
    traced = retrace()
    for changed in (program, traced):
        with_sparse_inputs(changed, lambda x: x)
    return traced


def _inputs(program: ExportedProgram) -> dict[Any, Node]:
    """The placeholders, by keys that a second trace keeps."""
    arguments = itertools.count()
    return {spec.target or next(arguments): node for spec, node in inputs_of(program)}
