"""Arithmetic on dynamic numbers gives Python's answer, or an error where 64 bits cannot hold it."""

import itertools
import math
import operator
import random

import pytest
import torch
from torch.export import Dim

import tallow
from harness import check
from ops.test_sizes import INT, OPERATORS, Text

MAX, MIN = 2**63 - 1, -(2**63)
FLOAT = "!torch.float"
COMPARISONS = {f"aten.{name}.int": getattr(operator, name) for name in ("lt", "le", "eq", "ge")}


def fits(number):
    return MIN <= number <= MAX


def outcome(compiled, *args):
    try:
        return compiled(*args)
    except tallow.ExecutionError:
        return None


@pytest.mark.parametrize("seed", range(2))
def test_formulas_with_huge_terms_are_never_wrong(seed):
    rng = random.Random(seed)
    constants = [1, 2, 3, -1, -7, 2**31, 2**32, 2**62, -(2**62), MAX - 1, MAX, MIN + 1, MIN]
    points = list(itertools.product((0, 1, 5, 2**31, 2**33), (0, 1, -1, 2**32, MAX, MIN)))
    answered = 0
    for _ in range(25):
        text = Text("!torch.vtensor<[?,0],f32>", INT)
        leaves = [text.op("aten.size.int", INT, text.inputs[0], 0), text.inputs[1]]
        formulas = list(zip(leaves, zip(*points, strict=True), strict=True))
        for operators in (OPERATORS, OPERATORS, OPERATORS, rng.choice((OPERATORS, COMPARISONS))):
            name, constant = rng.choice(list(operators)), rng.choice(constants)
            other = rng.choice([*formulas, *2 * [(constant, [constant] * len(points))]])
            (x, xs), (y, ys) = rng.sample([formulas[-1], other], 2)
            if 0 not in ys or name not in ("aten.floordiv.int", "aten.remainder.int"):
                type_ = INT if operators is OPERATORS else "!torch.bool"
                formulas.append((text.op(name, type_, x, y), list(map(operators[name], xs, ys))))
        try:
            compiled = text.compile([formulas[-1][0]])
        except tallow.CompileError as error:
            assert "overflows" in str(error)
            assert not all(fits(value) for _, values in formulas for value in values)
            continue
        for (rows, number), expected in zip(points, formulas[-1][1], strict=True):
            actual = outcome(compiled, torch.empty(rows, 0), number)
            assert actual in (None, expected), "\n".join([*text.lines, f"at {rows}, {number}"])
            answered += actual is not None
    assert answered > 500


@pytest.mark.parametrize(
    ("name", "function"),
    [
        *OPERATORS.items(),
        ("aten.__lshift__.int", operator.lshift),
        ("aten.__rshift__.int", operator.rshift),
        ("aten.pow.int_to_int", operator.pow),
    ],
)
def test_an_op_fails_exactly_where_it_overflows(name, function):
    text = Text(INT, INT)
    compiled = text.compile([text.op(name, INT, *text.inputs)])
    small = [0, 1, -1, 2, -2, 3, 39, 40, 62, 63, 64, 70]
    numbers = [*small, 2**31, 3037000499, 3037000500, 2**62, -(2**62), MAX, MIN + 1, MIN]
    for x, y in itertools.product(numbers, numbers if name in OPERATORS else small):
        try:
            expected = function(x, y)
        except (ZeroDivisionError, ValueError):
            expected = None
        expected = expected if isinstance(expected, int) and fits(expected) else None
        if (name, x, y) != ("aten.remainder.int", MIN, -1):  # whose quotient overflows
            assert outcome(compiled, x, y) == expected, (x, y)


def test_comparisons_near_the_limit_hold():
    text = Text("!torch.vtensor<[?],f32>")
    size = text.op("aten.size.int", INT, text.inputs[0], 0)
    less = text.op("aten.sub.int", INT, size, 1)
    room = text.op("aten.sub.int", INT, MAX, less)
    beyond = text.op("aten.add.int", INT, size, MAX)
    pairs = (less, room), (0, beyond), (beyond, 5)
    compiled = text.compile([text.op("aten.le.int", "!torch.bool", *pair) for pair in pairs])
    assert list(compiled(torch.ones(3))) == [True, True, False]


def test_constants_that_overflow_are_refused():
    text = Text()
    with pytest.raises(tallow.CompileError, match="overflows 64 bits"):
        text.compile([text.op("aten.mul.int", INT, 2**62, 4)])


def test_a_float_that_no_int_holds_is_an_error():
    text = Text(FLOAT)
    compiled = text.compile([text.op("aten.floor.float", INT, *text.inputs)])
    numbers = -2.5, -(2.0**63), 2.0**63, math.inf, math.nan
    assert [outcome(compiled, x) for x in numbers] == [-3, MIN, None, None, None]


def test_a_root_of_a_negative_number_is_an_error():
    text = Text(FLOAT)
    compiled = text.compile([text.op("aten.sqrt.float", FLOAT, *text.inputs)])
    assert [outcome(compiled, x) for x in (4.0, math.inf, -1.0)] == [2, math.inf, None]


def test_rounding_is_pythons():
    digits = 0, 1, 2, 7, 15, 22, -1, -2, -22
    text = Text(FLOAT)
    results = [text.op("aten.round.float", FLOAT, *text.inputs)]
    for count in digits:
        operands = f"{text.inputs[0][0]}, {text.value(count)[0]}"
        call = f'operator "torch.prim.round.digits"({operands}) : ({FLOAT}, {INT}) -> {FLOAT}'
        results.append(text._define(call, FLOAT))
    compiled = text.compile(results)
    rng = random.Random(0)
    numbers = [2.675, 1e300, 5e-324, *(n / 1000 for n in range(-3000, 3000, 5)), *range(0, 900, 5)]
    numbers += [rng.uniform(-1, 1) * 10 ** rng.randint(-22, 25) for _ in range(1000)]
    for x in map(float, numbers):
        assert list(compiled(x)) == [round(x), *(round(x, count) for count in digits)], x


def test_a_model_rounds_its_sizes():
    def f(x):
        size = x.shape[0]
        return x * round(size / 2), x * round(size / 8, 2), x * round(size * 5.0, -1)

    also = [(torch.ones(n),) for n in (3, 7, 9)]
    check(f, torch.ones(5), dynamic_shapes=({0: Dim.DYNAMIC},), also=also)


def test_ops_take_the_most_extreme_ints():
    def f(x):
        slices = x[MIN:MAX], x[MAX:], x[:MIN], x[1 :: 2**60], x[-MAX:-1], x[1:][:MAX][1:]
        bands = [band(x, k) for band in (torch.tril, torch.triu) for k in (2**62, -(2**62))]
        ranges = (
            torch.arange(MIN, MIN + 3),
            torch.arange(MAX - 3, MAX),
            torch.arange(0, 2**62, 2**60),
        )
        return slices, bands, ranges, x.roll(2**62, 0), x.diagonal(2**62), x.split(2**62)

    x = torch.randn(5, 4)
    check(f, x)
    check(f, x, dynamic_shapes=({0: Dim.AUTO},), also=[(torch.randn(7, 4),)])
