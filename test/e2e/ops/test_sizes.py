"""Symbolic sizes are simplified soundly: random formulas and view chains agree with Python."""

import itertools
import operator
import random

import pytest
import torch

import tallow

TENSOR = "!torch.vtensor"
INT = "!torch.int"


class Text:
    """Writes a function whose intermediate tensors have unknown types."""

    def __init__(self, *inputs):
        self.inputs = [(f"%x{i}", type_) for i, type_ in enumerate(inputs)]
        self.lines = []

    def _define(self, text, type_):
        self.lines.append(f"%{len(self.lines)} = torch.{text}")
        return f"%{len(self.lines) - 1}", type_

    def value(self, x):
        if isinstance(x, int):
            return self._define(f"constant.int {x}", INT)
        if isinstance(x, list):
            names, types = self._join(x)
            type_ = "!torch.list<int>"
            return self._define(f"prim.ListConstruct {names} : ({types}) -> {type_}", type_)
        return x

    def _join(self, values):
        return [", ".join(column) for column in zip(*map(self.value, values), strict=True)]

    def op(self, name, type_, *operands):
        names, types = self._join(operands)
        return self._define(f"{name} {names} : {types} -> {type_}", type_)

    def compile(self, results):
        names, types = self._join(results)
        arguments = ", ".join(": ".join(x) for x in self.inputs)
        body = "\n".join(self.lines)
        return tallow.compile_mlir(
            f"func.func @f({arguments}) -> ({types}) {{\n{body}\nreturn {names} : {types}\n}}"
        )


OPERATORS = {
    "aten.add.int": operator.add,
    "aten.sub.int": operator.sub,
    "aten.mul.int": operator.mul,
    "aten.floordiv.int": operator.floordiv,
    "aten.remainder.int": operator.mod,
    "prim.min.int": min,
    "prim.max.int": max,
}


@pytest.mark.parametrize("seed", range(3))
def test_random_formulas(seed):
    rng = random.Random(seed)
    points = list(itertools.product(range(6), range(6), range(-3, 4)))
    text = Text("!torch.vtensor<[?,?],f32>", INT)
    matrix, number = text.inputs
    leaves = [text.op("aten.size.int", INT, matrix, d) for d in (0, 1)] + [number]
    # Each formula goes with its value at every point.
    formulas = list(zip(leaves, zip(*points, strict=True), strict=True))
    formulas += [(n, [n] * len(points)) for n in (-2, 0, 1, 2, 3, 4)]
    while len(formulas) < 300:
        name = rng.choice(list(OPERATORS))
        (x, xs), (y, ys) = rng.choice(formulas), rng.choice(formulas[: rng.choice((9, 300))])
        if 0 in ys and name in ("aten.floordiv.int", "aten.remainder.int"):
            continue
        values = list(map(OPERATORS[name], xs, ys))
        if len(set(values)) > 1 and max(map(abs, values)) < 10**6:
            formulas.append((text.op(name, INT, x, y), values))
    compiled = text.compile([formula for formula, _ in formulas])
    for i, (rows, columns, n) in enumerate(points):
        results = compiled(torch.empty(rows, columns), n)
        assert [int(r) for r in results] == [values[i] for _, values in formulas]


def test_a_count_that_wraps_around_is_an_error():
    text = Text("!torch.vtensor<[4],f32>", INT, INT)
    x, *sizes = text.inputs
    compiled = text.compile([text.op("aten.view", TENSOR, x, sizes)])
    assert compiled(torch.ones(4), 2, 2).shape == (2, 2)
    with pytest.raises(tallow.ExecutionError, match="too large"):
        compiled(torch.ones(4), 4, 2**62 + 1)


def test_a_reshape_that_fits_only_when_empty():
    text = Text("!torch.vtensor<[?,6],f32>")
    (x,) = text.inputs
    rows = text.op("aten.size.int", INT, x, 0)
    compiled = text.compile([text.op("aten.view", TENSOR, x, [rows, 4])])
    assert compiled(torch.ones(0, 6)).shape == (0, 4)
    with pytest.raises(tallow.ExecutionError, match="as many elements"):
        compiled(torch.ones(2, 6))


def random_step(rng):
    """An op that takes a matrix to a matrix, and its other arguments."""
    dim = rng.randrange(-2, 2)
    small = lambda: rng.randint(-3, 3)  # noqa: E731
    return rng.choice(
        [
            ("slice.Tensor", dim, small(), rng.choice((small(), 2**63 - 1)), rng.randint(1, 3)),
            ("constant_pad_nd", [rng.randint(0, 2), rng.randint(0, 2)], 7),
            ("roll", [small()], [dim]),
            ("flip", [dim]),
            ("repeat", [rng.randint(1, 2), rng.randint(1, 3)]),
            ("reshape", rng.choice(([1, -1], [-1, 1]))),
            ("triu", small()),
            ("t",),
        ]
    )


@pytest.mark.parametrize("seed", range(3))
def test_random_view_chains_at_every_small_size(seed):
    rng = random.Random(seed)
    chains = [[random_step(rng) for _ in range(4)] for _ in range(12)]
    text = Text("!torch.vtensor<[?,?],si64>")
    ends = []
    for chain in chains:
        ends.append(text.inputs[0])
        for name, *args in chain:
            ends[-1] = text.op(f"aten.{name}", TENSOR, ends[-1], *args)
    compiled = text.compile(ends)
    for rows, columns in itertools.product((0, 1, 2, 5), (0, 1, 3, 18)):
        x = torch.arange(rows * columns).reshape(rows, columns)
        for chain, actual in zip(chains, compiled(x), strict=True):
            expected = x
            for name, *args in chain:
                expected = operator.attrgetter(name)(torch.ops.aten)(expected, *args)
            assert torch.equal(actual, expected), (chain, x.shape)
