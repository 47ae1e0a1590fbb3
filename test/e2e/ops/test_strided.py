"""`as_strided` in IR from elsewhere, where only the ops ahead of it say what its storage is."""

import random

import pytest
import torch

import tallow
from harness import assert_agrees

aten = torch.ops.aten
TENSOR = "!torch.vtensor"
FORMATS = {torch.contiguous_format: 0, torch.channels_last: 2}


class Printer:
    """Prints chains of steps. A step is an op, and its arguments after the first."""

    def __init__(self):
        self.lines = []

    def emit(self, text, kind):
        self.lines.append(f"%{len(self.lines)} = {text}")
        return f"%{len(self.lines) - 1}", kind

    def call(self, op, operands, kind):
        names, kinds = (", ".join(column) for column in zip(*operands, strict=True))
        return self.emit(f'"torch.{op}"({names}) : ({kinds}) -> {kind}', kind)

    def constant(self, value):
        if isinstance(value, list):
            items = [self.constant(item) for item in value]
            return self.call("prim.ListConstruct", items, "!torch.list<int>")
        if value is None:
            return self.emit("torch.constant.none", "!torch.none")
        return self.emit(f"torch.constant.int {FORMATS.get(value, value)}", "!torch.int")

    def chain(self, value, steps):
        for op, *arguments in steps:
            name = str(op).removesuffix(".default")
            value = self.call(name, [value, *map(self.constant, arguments)], TENSOR)
        return value[0]


def compile_chains(sizes, chains):
    printer = Printer()
    kind = f"{TENSOR}<[{sizes}],si64>"
    results = [printer.chain(("%x", kind), steps) for steps in chains]
    kinds = ", ".join([TENSOR] * len(chains))
    body = "\n".join([*printer.lines, f"return {', '.join(results)} : {kinds}"])
    return tallow.compile_mlir(f"func.func @f(%x: {kind}) -> ({kinds}) {{\n{body}\n}}")


def run(x, steps):
    for op, *arguments in steps:
        keywords = {"memory_format": arguments.pop()} if op is aten.clone.default else {}
        x = op(x, *arguments, **keywords)
    return x


def check_chains(sizes, chains, *inputs):
    compiled = compile_chains(sizes, chains)
    for x in inputs:
        assert_agrees(compiled, lambda x: tuple(run(x, steps) for steps in chains), x)


def random_step(rng, x):
    dim = rng.randrange(x.dim())
    size = x.shape[dim]
    steps = [
        (aten.permute.default, rng.sample(range(x.dim()), x.dim())),
        (aten.transpose.int, dim, -1),
        (aten.slice.Tensor, dim, rng.randrange(-size, size), 99, rng.randint(1, 2)),
        (aten.unsqueeze.default, dim),
        (aten.reshape.default, [-1, size]),
        (aten.clone.default, rng.choice([None, torch.contiguous_format])),
        (aten.neg.default,),
    ]
    if x.dim() > 1:
        steps += [(aten.select.int, dim, -1), (aten.diagonal.default, 0, 0, 1)]
    if x.dim() == 4:
        steps.append((aten.clone.default, torch.channels_last))
    return rng.choice(steps)


def test_random_view_chains(each_target):
    rng = random.Random(0)
    x = torch.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)
    chains = []
    for _ in range(60):
        steps = []
        for _ in range(rng.randint(1, 4)):
            steps.append(random_step(rng, run(x, steps)))
        view = run(x, steps)
        rest = view.untyped_storage().nbytes() // view.itemsize - view.storage_offset()
        chains.append([*steps, (aten.as_strided.default, [rest], [1], None)])
    check_chains("2,3,4,5", chains, x)


def test_sizes_that_are_known_only_at_run_time(each_target):
    window = aten.as_strided.default, [2, 2], [3, 3], 1
    row = aten.as_strided.default, [2, 3], [0, 1], None
    transpose = (aten.t.default,)
    chains = [
        [window],
        [transpose, window],
        [transpose, (aten.clone.default, None), window],
        [transpose, (aten.clone.default, torch.contiguous_format), window],
        [(aten.slice.Tensor, 0, -2, None, 1), transpose, (aten.select.int, 0, 1), row],
    ]
    check_chains("?,?", chains, torch.arange(25).reshape(5, 5), torch.arange(12).reshape(3, 4))


def test_a_view_that_leaves_its_storage_is_an_error():
    chains = [[(aten.as_strided.default, [2, 2], [3, 3], 1)]]
    compiled = compile_chains("?", chains)
    assert compiled(torch.arange(8)).tolist() == [[1, 4], [4, 7]]
    with pytest.raises(tallow.ExecutionError, match="inside its storage"):
        compiled(torch.arange(7))
    with pytest.raises(tallow.CompileError, match="inside its storage"):
        compile_chains("8", [[(aten.as_strided.default, [5], [2**62], 0)]])


def test_scatter_with_a_run_time_stride(each_target):
    compiled = tallow.compile_mlir("""
        !matrix = !torch.vtensor<[?,?],si64>
        !vector = !torch.vtensor<[?],si64>
        !list = !torch.list<int>
        func.func @f(%x: !matrix, %src: !vector, %n: !torch.int, %step: !torch.int) -> !matrix {
          %t = torch.aten.t %x : !matrix -> !matrix
          %size = torch.prim.ListConstruct %n : (!torch.int) -> !list
          %stride = torch.prim.ListConstruct %step : (!torch.int) -> !list
          %0 = torch.aten.as_strided_scatter %t, %src, %size, %stride, %n
              : !matrix, !vector, !list, !list, !torch.int -> !matrix
          return %0 : !matrix
        }""")

    def scatter(x, src, n, step):
        return x.t().as_strided_scatter(src, [n], [step], n)

    x = torch.arange(12).reshape(3, 4)
    for n, step in [(3, 4), (0, 50), (1, 0)]:
        assert_agrees(compiled, scatter, x, -torch.ones(n, dtype=torch.int64), n, step)
    for step in (5, -1, 0, 2**63 - 1):
        with pytest.raises(tallow.ExecutionError):
            compiled(x, x[0, :3], 3, step)
