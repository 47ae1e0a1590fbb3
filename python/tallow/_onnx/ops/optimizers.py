"""One step of an optimiser. After the rate and the step's number, each kind of input has a tensor
for every parameter, and so has each kind of output."""

from collections.abc import Callable, Sequence

from tallow._onnx.ops.table import TRAINING, op, option
from tallow._onnx.trace.values import Value, as_value, call, where
from tallow.errors import CompileError
from tallow.importer.analysis.nodes import aten


def _update_each(
    update: Callable[..., Sequence[Value]], tensors: Sequence[Value], kinds: int
) -> list[Value]:
    count, extra = divmod(len(tensors), kinds)
    if extra:
        raise CompileError(f"it takes {kinds} tensors for each parameter, but has {len(tensors)}")
    updates = [update(*tensors[i::count]) for i in range(count)]
    return [x for kind in zip(*updates, strict=True) for x in kind]


@op("Momentum", domain=TRAINING)
def momentum(
    rate: Value,
    step: Value,
    *tensors: Value,
    alpha: float,
    beta: float,
    mode: str,
    norm_coefficient: float,
) -> list[Value]:
    looks_ahead = option("mode", mode, {"standard": False, "nesterov": True})

    def update(x: Value, gradient: Value, velocity: Value) -> Sequence[Value]:
        gradient += x * norm_coefficient
        velocity = velocity * alpha + where(step > 0, gradient * beta, gradient)
        direction = gradient + velocity * alpha if looks_ahead else velocity
        return x - rate.to(x.dtype) * direction, velocity

    return _update_each(update, tensors, 3)


@op("Adagrad", domain=TRAINING)
def adagrad(
    rate: Value,
    step: Value,
    *tensors: Value,
    decay_factor: float = 0.0,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
) -> list[Value]:
    rate /= step.to(rate.dtype) * decay_factor + 1

    def update(x: Value, gradient: Value, squares: Value) -> Sequence[Value]:
        gradient += x * norm_coefficient
        squares += gradient * gradient
        return x - rate.to(x.dtype) * gradient / (call(aten.sqrt, squares) + epsilon), squares

    return _update_each(update, tensors, 3)


@op("Adam", domain=TRAINING)
def adam(
    rate: Value,
    step: Value,
    *tensors: Value,
    alpha: float = 0.9,
    beta: float = 0.999,
    epsilon: float = 1e-6,
    norm_coefficient: float = 0.0,
    norm_coefficient_post: float = 0.0,
) -> list[Value]:
    first, second = (
        1 - call(aten.pow.Tensor_Tensor, as_value(decay, rate.dtype), step.to(rate.dtype))
        for decay in (alpha, beta)
    )
    rate = where(step > 0, rate * call(aten.sqrt, second) / first, rate)

    def update(x: Value, gradient: Value, mean: Value, squares: Value) -> Sequence[Value]:
        gradient += x * norm_coefficient
        mean = mean * alpha + gradient * (1 - alpha)
        squares = squares * beta + gradient * gradient * (1 - beta)
        x -= rate.to(x.dtype) * mean / (call(aten.sqrt, squares) + epsilon)
        return x * (1 - norm_coefficient_post), mean, squares

    return _update_each(update, tensors, 4)
