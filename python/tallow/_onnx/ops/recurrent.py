"""RNN, GRU and LSTM. The usual forms are PyTorch's ops, and the others are loops over a cell."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tallow._onnx.ops.elementwise import activation
from tallow._onnx.ops.indexing import reverse_within
from tallow._onnx.ops.shapes import pieces
from tallow._onnx.ops.table import op, option
from tallow._onnx.trace.control_flow import loop
from tallow._onnx.trace.sizes import Size
from tallow._onnx.trace.values import Value, call_all, cat, full, stack, where
from tallow.importer.analysis.nodes import aten

_DIRECTIONS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass
class _Cell:
    """One direction of a layer. A step takes the inputs' projection and the state."""

    r: Value
    r_bias: Value
    peepholes: Value | None
    functions: Sequence[Callable[[Value], Value]]
    clip: float | None
    is_variant: bool  # `linear_before_reset` of a GRU, or `input_forget` of an LSTM

    def _activate(self, which: int, x: Value) -> Value:
        return self.functions[which](x if self.clip is None else x.clamp(-self.clip, self.clip))

    def _gates(self, x: Value, dim: int = -1) -> list[Value]:
        hidden = self.r.shape[1]
        return pieces(x, dim, [hidden] * int(x.shape[dim] // hidden))

    def _recur(self, h: Value) -> Value:
        return h @ self.r.permute(1, 0) + self.r_bias

    def rnn(self, x: Value, h: Value) -> list[Value]:
        return [self._activate(0, x + self._recur(h))]

    def gru(self, x: Value, h: Value) -> list[Value]:
        (xz, xr, xh), (hz, hr, hh) = self._gates(x), self._gates(self._recur(h))
        z, r = self._activate(0, xz + hz), self._activate(0, xr + hr)
        hh = r * hh if self.is_variant else self._gates(self._recur(r * h))[2]
        return [(1 - z) * self._activate(1, xh + hh) + z * h]

    def lstm(self, x: Value, h: Value, c: Value) -> list[Value]:
        i, o, f, g = self._gates(x + self._recur(h))
        if self.peepholes:
            pi, po, pf = self._gates(self.peepholes)
            i, f = i + pi * c, f + pf * c
        i = self._activate(0, i)
        c = (1 - i if self.is_variant else self._activate(0, f)) * c + i * self._activate(1, g)
        o = self._activate(0, o + po * c if self.peepholes else o)
        return [o * self.functions[2](c), c]


@dataclass(frozen=True)
class _Kind:
    step: Callable[..., list[Value]]
    states: int
    activations: list[str]
    target: Any  # PyTorch's op
    gates: list[int]  # ONNX's, in PyTorch's order
    is_variant: bool = False  # whether that op is


_KINDS = {
    "RNN": _Kind(_Cell.rnn, 1, ["tanh"], aten.rnn_tanh.input, [0]),
    "GRU": _Kind(_Cell.gru, 1, ["sigmoid", "tanh"], aten.gru.input, [1, 0, 2], True),
    "LSTM": _Kind(_Cell.lstm, 2, ["sigmoid", "tanh", "tanh"], aten.lstm.input, [0, 2, 3, 1]),
}


def _as_one_op(
    kind: _Kind, x: Value, weights: Sequence[Value], states: Sequence[Value]
) -> list[Value]:
    """`weights` are W, R and their two biases."""
    directions, batch, hidden = states[0].shape

    def reorder(w: Value) -> Value:
        return cat([w.narrow(0, gate * hidden, hidden) for gate in kind.gates], 0)

    parameters = [reorder(w.select(0, i)) for i in range(directions) for w in weights]
    initial = list(states) if kind.states > 1 else states[0]
    settings = True, 1, 0.0, False, directions == 2, False
    y, *finals = call_all(kind.target, x, initial, parameters, *settings)
    return [y.reshape(x.shape[0], batch, directions, hidden).permute(0, 2, 1, 3), *finals]


def _as_loop(
    step: Callable[..., list[Value]], inputs: Value, states: list[Value], lengths: Value | None
) -> list[Value]:
    """Past its length, a sequence keeps its state and gives zeros."""

    def body(time: Size, old: list[Value]) -> tuple[None, list[Value], list[Value]]:
        new = step(inputs.select(0, time), *old)
        if not lengths:
            return None, new, new[:1]
        is_live = (lengths > time).unsqueeze(1)
        kept = [where(is_live, *pair) for pair in zip(new, old, strict=True)]
        return None, kept, [where(is_live, new[0], 0)]

    finals, rows = loop(inputs.shape[0], None, states, body)
    return [*rows, *finals]


def _layer(
    kind: _Kind,
    x: Value,
    w: Value,
    r: Value,
    bias: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    hidden_size: int | None = None,
    direction: str = "forward",
    layout: int = 0,
    activations: Sequence[str] = (),
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    clip: float | None = None,
    linear_before_reset: int = 0,
    input_forget: int = 0,
) -> list[Value]:
    def time_first(tensor: Value) -> Value:
        return tensor.permute(1, 0, 2) if layout else tensor

    x, reversals = time_first(x), option("direction", direction, _DIRECTIONS)
    zeros = full([len(reversals), x.shape[1], r.shape[2]], 0, x.dtype)
    states = [time_first(each) if each else zeros for each in (initial_h, initial_c)[: kind.states]]
    bias = bias or full([len(reversals), 2 * w.shape[1]], 0, x.dtype)
    w_bias, r_bias = pieces(bias, 1, [w.shape[1]] * 2)
    if lengths and lengths.items is not None and set(lengths.items.flat) == {x.shape[0]}:
        lengths = None
    usual = kind.activations * len(reversals)
    names = [name.lower() for name in activations[: len(usual)]] or usual
    is_variant = bool(linear_before_reset or input_forget)

    is_usual = (names, is_variant, clip) == (usual, kind.is_variant, None)
    if is_usual and not (lengths or peepholes or direction == "reverse"):
        y, *finals = _as_one_op(kind, x, [w, r, w_bias, r_bias], states)
    else:
        parameters = {"alpha": [*activation_alpha], "beta": [*activation_beta]}
        functions = [activation(name, **parameters) for name in names]

        def reverse(steps: Value) -> Value:
            return reverse_within(steps, lengths, 0, 1) if lengths else steps.flip(0)

        results = []
        for i, is_reversed in enumerate(reversals):
            own = functions[i * len(kind.activations) :]
            peeping = peepholes.select(0, i) if peepholes else None
            cell = _Cell(r.select(0, i), r_bias.select(0, i), peeping, own, clip, is_variant)
            inputs = (reverse(x) if is_reversed else x) @ w.select(0, i).permute(1, 0)
            step, initial = functools.partial(kind.step, cell), [s.select(0, i) for s in states]
            y, *finals = _as_loop(step, inputs + w_bias.select(0, i), initial, lengths)
            results.append([reverse(y) if is_reversed else y, *finals])
        y, *finals = (stack(each, -3) for each in zip(*results, strict=True))
    return [y.permute(2, 0, 1, 3) if layout else y, *map(time_first, finals)]


lstm = functools.partial(_layer, _KINDS["LSTM"])

for _name, _kind in _KINDS.items():
    op(_name)(functools.partial(_layer, _kind))
