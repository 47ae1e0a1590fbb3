"""Traces the recurrent layers without running every step, as PyTorch's tracers would.

That takes time, and fixes the length. The compiler lowers each of these ops whole, to loops. For
autograd, which has no rule for the whole op, each direction of each layer is a `scan`.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from tallow import _torch
from tallow._torch import OpOverload, pytree
from tallow.importer.analysis.nodes import aten, named_arguments, tensors_in
from tallow.importer.tracing.autocast import autocast_dtype, without_autocast
from tallow.importer.tracing.twins import twin_of

# Takes the products with a step's input and with the state, and then the state. Gives the next one.
Cell = Callable[..., list[Tensor]]


def _lstm(of_input: Tensor, of_state: Tensor, _h: Tensor, c: Tensor) -> list[Tensor]:
    admit, keep, candidate, show = (of_input + of_state).chunk(4, 1)
    c = keep.sigmoid() * c + admit.sigmoid() * candidate.tanh()
    return [show.sigmoid() * c.tanh(), c]


def _gru(of_input: Tensor, of_state: Tensor, h: Tensor) -> list[Tensor]:
    new, old = of_input.chunk(3, 1), of_state.chunk(3, 1)
    reset, update = (new[0] + old[0]).sigmoid(), (new[1] + old[1]).sigmoid()
    candidate = (new[2] + reset * old[2]).tanh()
    return [(h - candidate) * update + candidate]


LAYERS: dict[OpOverload, Cell] = {
    aten.gru.input: _gru,
    aten.lstm.input: _lstm,
    aten.rnn_relu.input: lambda of_input, of_state, _: [(of_input + of_state).relu()],
    aten.rnn_tanh.input: lambda of_input, of_state, _: [(of_input + of_state).tanh()],
}


def _empty_results(op: OpOverload, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    given = named_arguments(op, args, kwargs)
    x, states, time = given["input"], tensors_in(given["hx"]), int(given["batch_first"])
    features = states[0].shape[2] * (2 if given["bidirectional"] else 1)
    output = x.new_empty(x.shape[time], x.shape[1 - time], features).transpose(0, time)
    return output, *(x.new_empty(state.shape) for state in states)


def recurrent_rule(mode: Any, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    with mode:
        return _empty_results(op, *args, **kwargs)


def _scan_direction(
    cell: Cell, x: Tensor, state: list[Tensor], weights: Sequence[Tensor], has_biases: bool
) -> list[Tensor]:
    """Gives the last state, and then the outputs."""
    input_matrix, state_matrix, *rest = weights
    input_bias = rest.pop(0) if has_biases else None

    def step(*operands: Tensor) -> list[Tensor]:
        of_input, matrix, *others = operands[len(state) :]
        of_state = operands[0] @ matrix + others.pop(0) if has_biases else operands[0] @ matrix
        h, *c = cell(of_input, of_state, *operands[: len(state)])
        h = h @ others[0] if others else h
        return [h, *c, h.clone()]

    inputs = functional.linear(x, input_matrix, input_bias)
    captured = [weight.t() for weight in (state_matrix, *rest)]
    return list(torch.ops.higher_order.scan(step, state, [inputs], captured))


def _scan_layers(cell: Cell, given: Mapping[str, Any]) -> tuple[Tensor, ...]:
    time, directions = int(given["batch_first"]), 2 if given["bidirectional"] else 1
    x, lasts = given["input"].transpose(0, time), list[list[Tensor]]()
    each = len(given["params"]) // (given["num_layers"] * directions)
    for layer in range(given["num_layers"]):
        if layer and given["train"] and given["dropout"]:
            x = functional.dropout(x, given["dropout"])
        outputs = []
        for dims in ([], [0])[:directions]:
            state = [states[len(lasts)].clone() for states in tensors_in(given["hx"])]
            weights = given["params"][len(lasts) * each :][:each]
            *last, y = _scan_direction(cell, x.flip(dims), state, weights, given["has_biases"])
            lasts.append(last)
            outputs.append(y.flip(dims))
        x = torch.cat(outputs, 2)
    return x.transpose(0, time), *map(torch.stack, zip(*lasts, strict=True))


def _cast(values: Any, dtype: torch.dtype) -> Any:
    return pytree.tree_map_only(Tensor, lambda x: x.to(dtype), values)


def _autocast(
    op: OpOverload, run: Callable[..., Any], given: dict[str, Any], low: torch.dtype, is_fused: bool
) -> tuple[Tensor, ...]:
    """It lowers the matmuls' operands. A cell that mixes in its old state then promotes again."""
    states = tensors_in(given["hx"])
    promotes = op in (aten.gru.input, aten.lstm.input) and not is_fused
    dtype = torch.promote_types(low, states[-1].dtype) if promotes else low
    given = given | {name: _cast(given[name], low) for name in ("input", "params")}
    with without_autocast():
        output, h, *c = run(*_cast([*given.values()], dtype))
    last = low if _has_projection(states) else dtype
    return output.to(last), h.to(last), *c


def _has_projection(states: Sequence[Tensor]) -> bool:
    return bool(states[0].shape[2] != states[-1].shape[2])


def _is_one_op_of_onednn(op: OpOverload, given: Mapping[str, Any], dtype: torch.dtype) -> bool:
    is_plain_lstm = op is aten.lstm.input and not _has_projection(given["hx"])
    return is_plain_lstm and given["input"].is_cpu and _torch.onednn_supports(dtype)


def recurrent_kernel(
    op: OpOverload, traced: Callable[..., Any], *args: Any, uses_onednn: bool, **kwargs: Any
) -> Any:
    """The steps run only for what has to see them, such as `vmap` or a tensor subclass."""
    given, tensors = named_arguments(op, args, kwargs), tensors_in((args, kwargs))
    if low := autocast_dtype(given["input"]):
        is_fused = uses_onednn and _is_one_op_of_onednn(op, given, low)
        if given["input"].is_cuda:  # cuDNN's layers go to float16, whichever dtype is asked for.
            low, is_fused = torch.float16, True
        run = functools.partial(recurrent_kernel, op, traced, uses_onednn=uses_onednn)
        return _autocast(op, run, given, low, is_fused)
    kinds = set(map(type, tensors))
    needs_gradients = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    if kinds == {_torch.FakeTensor} and not (needs_gradients or _torch.is_tracing_below_autograd()):
        return _empty_results(op, *args, **kwargs)
    if kinds != {_torch.FunctionalTensor} or _torch.is_recording_ops():
        return traced(*args, **kwargs)
    if needs_gradients or (given["train"] and given["dropout"]):  # A twin counts as pure.
        return _scan_layers(LAYERS[op], given)
    return twin_of(op, _empty_results)(*args, **kwargs)
