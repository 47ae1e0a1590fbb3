"""Decomposes the ops that only CUDA has, but for attention, and those that differ there."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from tallow._torch import OpOverload, pytree
from tallow.importer.analysis.nodes import aten, example, named_arguments, tensors_in
from tallow.importer.decompositions.backward import BAG_MAX, bag_of_each

_BILINEAR_ZEROS_ALIGNED = 0, 0, True  # the only options of cuDNN's grid sampler
_CUDNN_LAYERS = aten.rnn_relu, aten.rnn_tanh, aten.lstm, aten.gru  # as `mode` numbers them


def _wide(x: Tensor, bias: Tensor | None = None) -> Tensor:
    """The fused cells round to a 16-bit dtype only what they store."""
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    return x if bias is None else x + bias


def _lstm_cell(
    of_input: Tensor,
    of_state: Tensor,
    c: Tensor,
    input_bias: Tensor | None = None,
    state_bias: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """Its workspace has the four gates."""
    sums = (_wide(of_input, input_bias) + _wide(of_state, state_bias)).chunk(4, 1)
    gates = [x.tanh() if i == 2 else x.sigmoid() for i, x in enumerate(sums)]
    admit, keep, candidate, show = gates
    state = keep * c + admit * candidate
    return tuple(x.to(c.dtype) for x in (show * state.tanh(), state, torch.cat(gates, 1)))


def _lstm_cell_backward(
    of_h: Tensor | None, of_c: Tensor | None, old: Tensor, c: Tensor, gates: Tensor, has_bias: bool
) -> tuple[Tensor | None, ...]:
    if of_h is None and of_c is None:
        return None, None, None
    of_h, of_c = (_wide(torch.zeros_like(c) if x is None else x) for x in (of_h, of_c))
    admit, keep, candidate, show = _wide(gates).chunk(4, 1)
    shown = _wide(c).tanh()
    of_c = of_c + aten.tanh_backward(of_h * show, shown)
    parts = [
        aten.sigmoid_backward(of_c * candidate, admit),
        aten.sigmoid_backward(of_c * old, keep),
        aten.tanh_backward(of_c * admit, candidate),
        aten.sigmoid_backward(of_h * shown, show),
    ]
    of_sums = torch.cat(parts, 1).to(c.dtype)
    return of_sums, (of_c * keep).to(c.dtype), of_sums.sum(0) if has_bias else None


def _gru_cell(
    of_input: Tensor,
    of_state: Tensor,
    h: Tensor,
    input_bias: Tensor | None = None,
    state_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Its workspace has the three gates, the old state, and that state's term of the candidate."""
    new, old = _wide(of_input, input_bias).chunk(3, 1), _wide(of_state, state_bias).chunk(3, 1)
    reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()
    workspace = torch.cat([reset, update, candidate, _wide(h), old[2]], 1)
    return (candidate + update * (h - candidate)).to(h.dtype), workspace.to(h.dtype)


def _gru_cell_backward(of_h: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Any, ...]:
    reset, update, candidate, h, term = _wide(workspace).chunk(5, 1)
    of_candidate = aten.tanh_backward(of_h * (1 - update), candidate)
    of_gates = [
        aten.sigmoid_backward(of_candidate * term, reset),
        aten.sigmoid_backward(of_h * (h - candidate), update),
    ]
    sums = [
        torch.cat([*of_gates, x], 1).to(of_h.dtype) for x in (of_candidate, of_candidate * reset)
    ]
    return *sums, (of_h * update).to(of_h.dtype), *(x.sum(0) if has_bias else None for x in sums)


def _cudnn_layers(*args: Any, **kwargs: Any) -> tuple[Any, ...]:
    """`_cudnn_rnn` as the recurrent op that would have called it."""
    given = named_arguments(aten._cudnn_rnn.default, args, kwargs)
    x, h, c, sizes = (given[name] for name in ("input", "hx", "cx", "batch_sizes"))
    has_biases = given["weight_stride0"] >= 4  # the weights of one direction of one layer
    names = "num_layers", "dropout", "train", "bidirectional"
    rest = h if c is None else [h, c], given["weight"], has_biases, *(given[x] for x in names)
    op = _CUDNN_LAYERS[given["mode"]]
    if sizes:
        output, h, *last = op.data(x, torch.tensor(sizes, device="cpu"), *rest)
    else:
        output, h, *last = op.input(x, *rest, given["batch_first"])
    c = last[0] if last else x.new_empty(0, dtype=torch.get_default_dtype())
    return output, h, c, x.new_empty(0, dtype=torch.uint8), given["weight_buf"]


def _cudnn_sampler(image: Tensor, grid: Tensor) -> Any:
    return aten.grid_sampler_2d(image, grid, *_BILINEAR_ZEROS_ALIGNED)


def _in_result_dtype(op: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A matmul with `out_dtype`. The compiler folds these casts into it."""
    *operands, dtype = args
    return op(*(x.to(dtype) for x in operands), **kwargs)


# These take the op's place ahead of autograd, so cuDNN's backward ops never appear.
CUDNN: dict[OpOverload, Callable[..., Any]] = {
    aten._cudnn_rnn.default: _cudnn_layers,
    aten.cudnn_grid_sampler.default: _cudnn_sampler,
}

# PyTorch has no fake rule for some of these, so each is the op's rule too.
CUDA_ONLY: dict[OpOverload, Callable[..., Any]] = {
    aten._masked_scale.default: lambda x, mask, scale: x * mask * scale,
    aten._thnn_fused_gru_cell.default: _gru_cell,
    aten._thnn_fused_gru_cell_backward.default: _gru_cell_backward,
    aten._thnn_fused_lstm_cell.default: _lstm_cell,
    aten._thnn_fused_lstm_cell_backward_impl.default: _lstm_cell_backward,
    aten.cudnn_grid_sampler.default: _cudnn_sampler,
    **{
        op.dtype: functools.partial(_in_result_dtype, op.default)
        for op in (aten.addmm, aten.baddbmm, aten.bmm, aten.mm)
    },
}


def _embedding_bag(*args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """It names each index's bag and counts each bag's indices in every mode."""
    given = named_arguments(aten._embedding_bag.default, args, kwargs)
    indices, offsets = given["indices"], given["offsets"]
    on_cpu = pytree.tree_map_only(Tensor, Tensor.cpu, given)
    output, *_, sources = (x.to(indices.device) for x in aten._embedding_bag(*on_cpu.values()))
    bags = bag_of_each(indices, offsets).clamp(max=output.shape[0] - 1)
    counts = (indices != given["padding_idx"]).long()
    sizes = counts.new_zeros(offsets.shape).index_add(0, bags, counts)
    if given["mode"] == BAG_MAX:
        sources = sources.where(sizes[: output.shape[0], None] > 0, -1)
    else:
        sources = sources.new_empty(0)
    return output, *(x.to(indices.dtype) for x in (bags, sizes, sources))


def _log_sigmoid(x: Tensor) -> tuple[Tensor, Tensor]:
    return aten.log_sigmoid_forward(x.cpu())[0].to(x.device), x.new_empty(0)


def _unique(op: OpOverload, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """Along a dim too, it gives only the results that are asked for."""
    given = named_arguments(op, args, kwargs)
    x, *options = given.values()
    values, *rest = (y.to(x.device) for y in op(x.cpu(), *options))
    asked = given["return_inverse"], given["return_counts"]
    return values, *(
        y if is_asked else y.new_empty(0) for y, is_asked in zip(rest, asked, strict=True)
    )


# The compiler lowers these with the CPU's side results, which serve the backward pass. So
# each starts from the op on the CPU: in a compiled graph a change of device moves nothing.
_CUDA_FORMS: dict[Any, Callable[..., Any]] = {
    aten._embedding_bag.default: _embedding_bag,
    aten._embedding_bag_forward_only.default: _embedding_bag,
    **{op: op.decompose for op in (aten.embedding_bag.default, aten.embedding_bag.padding_idx)},
    aten.log_sigmoid_forward.default: _log_sigmoid,
    **{
        op: functools.partial(_unique, op)
        for op in (aten.unique_dim.default, aten.unique_consecutive.default)
    },
}


def _histogram_of_integers(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Only CUDA takes them. In float64 each falls into the bin that integer division gives."""
    return torch.histc(x.double(), *args, **kwargs).to(x.dtype)


def cuda_form(node: Node) -> Callable[..., Any] | None:
    """A decomposition, if the node is on CUDA and its op gives other results there."""
    form = _CUDA_FORMS.get(node.target)
    if node.target is aten.histc.default and not example(node).is_floating_point():
        form = _histogram_of_integers
    return form if form and tensors_in(example(node))[0].is_cuda else None
