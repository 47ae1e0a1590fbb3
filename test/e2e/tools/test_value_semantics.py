"""IR with mutable tensors and in-place ops gives eager's answer, or is refused."""

import random
import re

import pytest
import torch
from torch_mlir import fx
from torch_mlir.dialects import torch as torch_dialect

import tallow
from torch_text import Eager, check_text, find_op, run_eagerly, write

ROUTES = [None, "torch-reduce-op-variants,func.func(torch-maximize-value-semantics)"]
RANDOM = ("bernoulli_", "uniform_")


def in_place_ops():
    """Those that torch-mlir's dialect has."""
    names = (getattr(op, "OPERATION_NAME", "") for op in vars(torch_dialect).values())
    names = (name.removeprefix("torch.aten.") for name in names if name.startswith("torch.aten."))
    return sorted({name for name in names if re.match(r"\w*[^_]_(\.|$)", name)})


def call_in_place(p, name, tensors):
    """Calls the op on a slice of a fresh tensor, and gives that tensor and the op's result."""
    stem, _, overload = name.partition(".")
    schema = find_op(name)._schema
    real, other, whole, mask, index = tensors
    base = p.call("clone", whole if "bitwise" in name else real)
    x = base if stem == "resize_" else p.call("slice.Tensor", base, 2, 1, 4)
    operand = p.call("slice.Tensor", whole if "bitwise" in name else other, 2, 0, 3)
    by_name = {
        "mask": mask,
        "index": index,
        "indices": [p.call("arange", 1)],
        "values": p.call("select.int", operand, 0, 0),
        "noise": p.call("clone", operand),
        "size": [3, 2],
        "reduce": "sum",
        "rounding_mode": "floor",
        "dim": 1,
        "train": False,
        "min": 0.3 if not overload else operand,
        "max": 0.6 if not overload else operand,
        "value": p.call("sum", other) if overload == "Tensor" else 0.5,
    }
    by_type = {"Tensor": operand, "number": 3 if "bitwise" in name else 0.4, "float": 0.5, "int": 1}
    args = []
    for argument in schema.arguments[1:]:
        if argument.has_default_value() and argument.name not in ("min", "max"):
            break
        args.append(by_name.get(argument.name, by_type.get(str(argument.type))))
    result = p.call(name, x, *args)
    return [result] if stem == "resize_" else [base, result]


def operands():
    real, other = torch.rand(2, 2, 3, 4) * 0.8 + 0.1
    return (
        real,
        other,
        torch.randint(1, 9, (2, 3, 4)),
        torch.rand(2, 3, 3) > 0.5,
        torch.tensor([[[2, 0, 1]], [[1, 1, 0]]]),
    )


def test_every_in_place_op_of_torch_mlir():
    names = [name for name in in_place_ops() if not name.startswith(RANDOM)]
    assert len(names) > 110

    def program(p, *tensors):
        return [x for name in names for x in call_in_place(p, name, tensors)]

    check_text(program, *operands())


def test_random_in_place_ops_draw_for_their_view_alone():
    def program(p, x, chance):
        rows = p.unpack(p.call("unbind.int", x, 0), 4)
        p.call("uniform_", rows[0], 2.0, 3.0)
        p.call("bernoulli_.float", rows[1], 0.25)
        p.call("bernoulli_.Tensor", rows[2], chance)
        return [x]

    x, chance = torch.full((4, 4000), -1.0), torch.full((4000,), 0.75)
    y = tallow.compile_mlir(write(program, x, chance))(x, chance)
    torch.testing.assert_close(y.mean(1), torch.tensor([2.5, 0.25, 0.75, -1]), atol=0.03, rtol=0)


class Generator:
    """Makes a random program while it runs it. A step is a function of the ops and the tensors."""

    def __init__(self, seed, x):
        self.random = random.Random(seed)
        self.steps = self.block([x.clone()], 14, depth=0)

    def __call__(self, p, x, flag, trips):
        return self.run(self.steps, p, [p.call("clone", x)], flag, trips)

    @staticmethod
    def run(steps, p, tensors, flag, trips):
        for step in steps:
            tensors = tensors + step(p, tensors, flag, trips)
        return tensors

    def block(self, tensors, length, depth):
        steps = []
        while len(steps) < length:
            i = self.random.randrange(max(0, len(tensors) - 5), len(tensors))
            kinds = [self.view] * 5 + [self.write] * 4 + [self.control] * (depth < 2)
            step = self.random.choice(kinds)(tensors, i, depth)
            try:
                made = step(Eager(), tensors, True, 1)
            except (RuntimeError, IndexError, AssertionError):
                continue
            if all(0 < x.numel() <= 100 and x.dim() < 6 for x in made):
                steps.append(step)
                tensors = tensors + made
        return steps

    def view(self, tensors, i, _depth):
        x, r = tensors[i], self.random
        dim, other = (r.randrange(-x.dim(), x.dim()) if x.dim() else 0 for _ in range(2))
        size = x.shape[dim] if x.dim() else 1
        position = r.randrange(-size, size)
        cuts = [
            ("split.Tensor", 2, dim),
            ("chunk", 2, dim),
            ("unbind.int", dim),
            ("split_with_sizes", [1, size - 1], dim),
        ]
        name, *args = r.choice([
            ("slice.Tensor", dim, position, None, r.randint(1, 2)),
            ("select.int", dim, position),
            ("narrow", dim, position, 1),
            ("transpose.int", dim, other),
            ("permute", r.sample(range(x.dim()), x.dim())),
            ("movedim.int", dim, other),
            ("diagonal", r.randint(-1, 1), dim, other),
            ("unsqueeze", dim),
            ("squeeze.dim", dim),
            ("view", [2, -1]),
            ("reshape", [-1, 2]),
            ("flatten.using_ints", 0, -1),
            ("contiguous",),
            ("to.dtype", r.choice([torch.float32, torch.float64])),
            ("expand", [2, *x.shape]),
            ("unfold", dim, 2, 2),
            ("as_strided", [2, 2], [3, 1], r.choice([None, 1])),
            ("detach",),
            ("clone",),
            ("neg",),
            r.choice(cuts),
        ])  # fmt: skip
        if (name, *args) not in cuts:
            return lambda p, t, *_: [p.call(name, t[i], *args)]
        count = len(Eager().call(name, x, *args)) if x.dim() else 1
        if r.random() < 0.5:
            return lambda p, t, *_: p.unpack(p.call(name, t[i], *args), count)
        return lambda p, t, *_: [p.element(p.call(name, t[i], *args), count - 1)]

    def write(self, tensors, i, _depth):
        j, number = self.random.randrange(len(tensors)), float(self.random.randint(1, 9))
        name = self.random.choice(["add_.Scalar", "fill_.Scalar", "sub_.Tensor", "copy_"])
        overlaps = 0 in tensors[i].stride()

        def step(p, t, *_):
            assert not overlaps
            p.call(name, t[i], number if "Scalar" in name else p.call("clone", t[j]))
            return []

        return step

    def control(self, tensors, _i, depth):
        first, second = (self.block(tensors, 3, depth + 1) for _ in range(2))

        def body(steps, *context):
            return lambda *_: self.run(steps, *context)[:0]

        if self.random.random() < 0.5:
            return lambda p, t, flag, trips: p.loop(trips, body(first, p, t, flag, trips))
        return lambda p, t, flag, trips: p.branch(
            flag, body(first, p, t, flag, trips), body(second, p, t, flag, trips)
        )


def check_random_programs(seeds):
    x = torch.arange(24.0).reshape(2, 3, 4)
    for seed in seeds:
        also = [(x, False, 1), (x, True, 0)]
        check_text(Generator(seed, x), x, True, 2, also=also, passes=ROUTES[seed % 2])


def test_random_programs():
    check_random_programs(range(16))


@pytest.mark.sweep
def test_many_random_programs():
    check_random_programs(range(16, 400))


@pytest.mark.parametrize("passes", ROUTES)
def test_dynamic_sizes(passes):
    def program(p, x, row):
        flat = p.call("reshape", x, [-1])
        p.call("mul_.Scalar", p.call("select.int", p.call("t", x), 1, row), 3.0)
        p.call("add_.Scalar", p.call("slice.Tensor", flat, 0, 1, None, 2), 1.0)
        left, _ = p.unpack(p.call("chunk", x, 2, 1), 2)
        p.call("neg_", left)
        return [x, flat]

    check_text(
        program, torch.randn(3, 4), 1, dynamic=True, passes=passes, also=[(torch.randn(2, 7), -1)]
    )


def test_a_loop_fills_rows_and_carries_tensors():
    def program(p, x, trips):
        rows, total = p.call("zeros_like", x), p.call("sum", x)

        def body(i, state, total):
            state = p.call("add.Tensor", state, p.call("select.int", x, 0, i))
            p.call("copy_", p.call("select.int", rows, 0, i), p.call("tanh_", state))
            return [state, p.call("mul_.Scalar", total, 2.0)]

        state, _ = p.loop(trips, body, [p.call("select.int", x, 0, 0), total])
        return [rows, state, total]

    x = torch.randn(3, 4)
    check_text(program, x, 3, also=[(x, 0)])


def test_ops_that_change_a_view_leave_its_other_views():
    def program(p, x):
        row = p.call("select.int", x, 0, 1)
        p.call("unsqueeze_", p.call("t_", x), 0)
        p.call("add_.Scalar", p.call("select.int", x, 1, 0), 5.0)
        return [x, row]

    check_text(program, torch.randn(2, 3))


def test_writes_through_views_of_another_dtype():
    def program(p, z, x):
        p.call("mul_.Scalar", p.call("select.int", p.call("view_as_real", z), 1, 1), -1.0)
        p.call("bitwise_and_.Scalar", p.call("view.dtype", x, torch.int32), 0x7FFFFFFF)
        return [z, x]

    check_text(program, torch.randn(3, dtype=torch.complex64), torch.randn(3))


def test_a_result_that_is_passed_in():
    def program(p, x):
        p.call("arange.start_out", 0.1, 0.35, 0.1, p.call("select.int", x, 1, 0))
        return [x]

    check_text(program, torch.randn(3, 2, dtype=torch.float64))


def test_batch_norm_updates_its_running_statistics():
    def program(p, x, mean, variance):
        return [
            p.call("batch_norm", x, None, None, mean, variance, True, 0.1, 1e-5, False),
            mean,
            variance,
        ]

    check_text(program, torch.randn(4, 3), torch.randn(3), torch.rand(3))


def test_in_place_ops_on_values_reach_their_views():
    def program(p, x):
        y = p.call("neg", x)
        p.call("relu_", p.call("select.int", y, 0, 1))
        return [y]

    check_text(program, torch.randn(2, 3), tensor="!torch.vtensor")


def either(p, x, y, flag):
    (chosen,) = p.branch(flag, lambda: [x], lambda: [y])
    p.call("add_.Scalar", chosen, 1.0)
    return [x]


def carried_alias(p, x, y, _flag):
    (last,) = p.loop(p.call("dim", x), lambda _, __: [y], [x])
    p.call("zero_", y)
    return [last]


def unknown_layout(p, x, y, _flag):
    product = p.call("einsum", "ij,jk->ki", [x, y])
    p.call("zero_", p.call("reshape", product, [-1]))
    return [product]


def shape_change_in_branch(p, x, _y, flag):
    p.branch(flag, lambda: [p.call("t_", x)][:0], list)
    return [x]


@pytest.mark.parametrize(
    ("program", "message"),
    [
        (either, "may or may not share memory"),
        (carried_alias, "may or may not share memory"),
        (unknown_layout, "may or may not share memory"),
        (shape_change_in_branch, "visible elsewhere"),
        (lambda p, x, y, _: [p.call("set_.source_Tensor", x, y)], "no functional form"),
        (lambda p, x, y, _: [p.call("add_.Tensor", p.call("argmax", x), y)], "cannot be cast"),
        (lambda p, x, y, _: [p.call("add_.Tensor", p.call("sum", x), y)], "an in-place op"),
    ],
)
def test_what_cannot_be_made_right_is_refused(program, message):
    with pytest.raises(tallow.CompileError, match=message):
        tallow.compile_mlir(write(program, torch.randn(2, 2), torch.randn(2, 2), True))


def test_a_write_to_overlapping_elements_fails_as_in_eager():
    def program(p, x):
        return [p.call("add_.Scalar", p.call("expand", x, [2, 3]), 1.0)]

    x = torch.randn(3)
    with pytest.raises(RuntimeError, match="single memory location"):
        run_eagerly(program, x)
    with pytest.raises(tallow.ExecutionError, match="share memory"):
        tallow.compile_mlir(write(program, x))(x)


class Accumulate(torch.nn.Module):
    def forward(self, total, x):
        total[1:].add_(x[1:])
        return total * 2


def test_a_mutable_argument_is_written_to():
    total, x = torch.randn(2, 4)
    module = fx.export_and_import(
        Accumulate(), total.clone(), x.clone(), experimental_support_mutation=True
    )
    compiled, expected = tallow.compile_mlir(str(module)), total.clone()
    torch.testing.assert_close(compiled(total, x), Accumulate()(expected, x))
    torch.testing.assert_close(total, expected)
    with pytest.raises(tallow.ArgumentError, match="must not share memory"):
        compiled(x, x)
