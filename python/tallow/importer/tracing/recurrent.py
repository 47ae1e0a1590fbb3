"""The results of the recurrent layers, which PyTorch's tracers would find by running every step.

That takes time, and fixes the length. The compiler lowers each of these ops whole, to loops.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tallow import _torch
from tallow._torch import OpOverload
from tallow.importer.analysis.nodes import aten, named_arguments, tensors_in
from tallow.importer.tracing.autocast import is_autocasting

LAYERS = (aten.gru.input, aten.lstm.input, aten.rnn_relu.input, aten.rnn_tanh.input)


def _empty_results(op: OpOverload, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    given = named_arguments(op, args, kwargs)
    x, states, time = given["input"], tensors_in(given["hx"]), int(given["batch_first"])
    features = states[0].shape[2] * (2 if given["bidirectional"] else 1)
    output = x.new_empty(x.shape[time], x.shape[1 - time], features).transpose(0, time)
    return output, *(x.new_empty(state.shape) for state in states)


def recurrent_rule(mode: Any, op: OpOverload, *args: Any, **kwargs: Any) -> Any:
    with mode:
        return _empty_results(op, *args, **kwargs)


def recurrent_kernel(op: OpOverload, traced: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """The steps run only for what has to see them: autograd, autocast, or a tracer of parts."""
    tensors = tensors_in((args, kwargs))
    if (
        any(type(x) is not _torch.FakeTensor for x in tensors)
        or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))
        or is_autocasting()
        or _torch.is_tracing_below_autograd()
    ):
        return traced(*args, **kwargs)
    return _empty_results(op, *args, **kwargs)
