"""A compiled model takes, returns and writes what the model does."""

import collections
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.export import Dim

import tallow
from harness import assert_agrees, check
from tallow._bindings.abi import DTYPE_CODES

Pair = collections.namedtuple("Pair", ["low", "high"])


def test_nested_arguments_and_results():
    def f(batch, scale, extra):
        x, (y, z) = batch["x"], batch["pair"]
        return {"sum": x + y * scale, "rest": [z.sum(), None, 3, Pair(x - 1, extra)], "n": "text"}

    check(f, {"x": torch.randn(3), "pair": (torch.randn(3), torch.randn(2, 2))}, 2.5, None)


def test_a_functions_keywords_have_dynamic_shapes():
    def f(x, *, y, scale):
        return x.sum() * y * scale

    keywords = {"y": torch.ones(4), "scale": 0.5}
    shapes = {"x": {0: Dim("m", max=5)}, "y": {0: Dim("n", min=3)}}
    compiled = tallow.compile(f, (torch.ones(2),), keywords, dynamic_shapes=shapes)
    assert compiled(torch.ones(3), scale=0.5, y=torch.ones(9)).tolist() == [1.5] * 9
    with pytest.raises(tallow.ArgumentError, match="at most 5"):
        compiled(torch.ones(6), **keywords)


def test_keyword_arguments():
    def f(x, y, *, gain, bias):
        return (x - y) * gain + bias

    x, y, gain, bias = torch.randn(4, 5).clone().unbind()
    compiled = check(f, x, y, bias=bias, gain=gain)
    torch.testing.assert_close(
        compiled(x, gain=gain, y=y, bias=bias), f(x, y, gain=gain, bias=bias)
    )


def test_no_arguments_and_no_results():
    check(lambda: torch.arange(5) * 2)
    check(lambda x: None, torch.randn(2))


def test_builtins_methods_and_closures():
    layer, table = nn.Linear(3, 2), torch.randn(4, 2)
    check(torch.mm, torch.randn(2, 3), torch.randn(3, 4))
    check(layer.forward, torch.randn(4, 3))
    check(lambda x: layer(x) + table, torch.randn(4, 3))


def test_exported_program_is_compiled_and_left_unchanged(tmp_path, each_target):
    class Model(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            y[:, 0].mul_(2)
            return y.relu_()

    model, x = Model(3, 4), torch.randn(5, 3)
    program = torch.export.export(model, (x,), dynamic_shapes=({0: Dim("n")},))
    torch.export.save(program, tmp_path / "model.pt2")
    before = str(program)
    for variant in (
        program,
        program.run_decompositions(),
        torch.export.load(tmp_path / "model.pt2"),
    ):
        assert_agrees(tallow.compile(variant, (x,)), model, torch.randn(7, 3))
    assert str(program) == before


def test_any_layout_is_accepted(each_target):
    image = torch.randn(2, 3, 4, 5)
    layouts = [
        image.contiguous(memory_format=torch.channels_last),
        image,
        torch.randn(2, 3, 4, 11)[..., 1::2],
        torch.randn(3, 3, 4, 5)[1:],
        torch.randn(1, 3, 1, 5).expand(2, 3, 4, 5),
        image._neg_view(),
    ]
    for example in layouts[:3]:
        compiled = tallow.compile(lambda x: (x * 2, x.sum(1)), (example,))
        for x in layouts:
            torch.testing.assert_close(compiled(x), (x * 2, x.sum(1)))


def test_the_examples_layout_passes_without_a_copy(each_target):
    for x in (torch.randn(2, 3, 4, 5), torch.randn(2, 4, 5, 3).permute(0, 3, 1, 2)):
        compiled = tallow.compile(torch.neg, (x,))
        with torch.profiler.profile() as profile:
            compiled(x)
        assert "aten::copy_" not in {event.name for event in profile.events()}


def test_lazy_conjugates(each_target):
    z = torch.randn(4, dtype=torch.complex64)
    for example in (z, z.conj()):
        compiled = tallow.compile(lambda z: z * z + 1j, (example,))
        for x in (z, z.conj()):
            torch.testing.assert_close(compiled(x), x * x + 1j)


def test_inference_mode():
    with torch.inference_mode():
        check(nn.Linear(3, 2), torch.randn(4, 3))


def test_every_dtype_travels():
    xs = [torch.arange(100, 250, 25).to(dtype) for dtype in DTYPE_CODES]
    weights = [torch.arange(225, 75, -25).to(dtype) for dtype in DTYPE_CODES]

    def f(*xs):
        return [torch.cat([x, w, w[:1].clone()]) for x, w in zip(xs, weights, strict=True)]

    check(f, *xs, exact=True)


def test_empty_and_zero_dimensional_tensors():
    check(lambda x, s: (x + s, x.sum(), s * 2), torch.zeros(0, 3), torch.tensor(1.5))


def test_python_numbers_as_results():
    def f(x):
        return x.shape[0] * 2, x.shape[0] > 3, x.shape[0] / 4, x.sum().item(), x.argmax().item()

    check(f, torch.randn(4), dynamic_shapes=({0: Dim("n")},), also=[(torch.randn(3),)])


def test_a_shape_as_a_result():
    compiled = tallow.compile(
        lambda x: [x.shape], (torch.ones(2, 3),), dynamic_shapes=({0: Dim("n")},)
    )
    assert compiled(torch.ones(4, 3))[0].numel() == 12


def test_dynamic_integer_argument():
    check(
        lambda x, n: x.new_ones(n) * n + x.sum(),
        torch.randn(2),
        5,
        dynamic_shapes=(None, Dim.DYNAMIC),
        also=[(torch.randn(2), 9)],
    )


def test_writes_reach_arguments_of_any_layout():
    def f(x, y):
        x[0].add_(y[1])
        y.mul_(2)
        return x.sum(0)

    strided = torch.randn(3, 4).t(), torch.randn(4, 6)[:, ::2]
    check(f, torch.randn(4, 3), torch.randn(4, 3), also=[strided])
    check(f, *strided)


def test_a_returned_argument_is_the_same_object(each_target):
    x, y = torch.zeros(3), torch.ones(3)
    compiled = tallow.compile(lambda x, y: (x.add_(1), y, y + 1), (x, y))
    first, second, _ = compiled(x, y)
    assert first is x and second is y
    assert x.tolist() == [1, 1, 1]


def test_results_own_their_memory_where_eagers_do(each_target):
    weight, x = torch.ones(3), torch.ones(3)
    compiled = tallow.compile(lambda x: (x.clone(), weight + 0, torch.tensor([2.0]), weight), (x,))
    *fresh, same = compiled(x)
    for result in fresh:
        result.zero_()
    assert same is weight
    assert [r.tolist() for r in compiled(x)] == [[1, 1, 1], [1, 1, 1], [2], [1, 1, 1]]


def test_one_tensor_as_two_examples_still_makes_two_inputs():
    x = torch.randn(3)
    check(torch.sub, x, x, also=[(x, torch.randn(3))])


def test_a_written_argument_may_interleave_with_another_but_not_overlap_it():
    base = torch.arange(8.0).reshape(2, 4)
    compiled = check(lambda a, b: a.add_(b) + b, *base.chunk(2, -1))
    with pytest.raises(tallow.ArgumentError, match="'a' is written to.*share memory with 'b'"):
        compiled(base[:, :2], base[:, 1:3])
    with pytest.raises(tallow.ArgumentError, match="'a' is written to.*share memory with itself"):
        compiled(torch.zeros(3).unfold(0, 2, 1), base[:, :2])


def test_buffers_are_written_back(each_target):
    def build():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4)).train()

    model, reference = build(), build()
    compiled = tallow.compile(model, (torch.randn(5, 3),))
    for x in torch.randn(2, 5, 3):
        torch.testing.assert_close(compiled(x), reference(x).detach())
    torch.testing.assert_close(model.state_dict(), reference.state_dict())


def test_random_ops_follow_the_default_generator(each_target):
    compiled = tallow.compile(lambda: torch.rand(64), ())
    torch.manual_seed(1)
    first, second = compiled(), compiled()
    torch.manual_seed(1)
    assert torch.equal(compiled(), first)
    assert not torch.equal(first, second)


def test_threads_compile_and_call_at_once(each_target):
    shared = tallow.compile(lambda x: x @ x, (torch.randn(64, 64),))

    def work(scale):
        x = torch.full((64, 64), float(scale))
        own = tallow.compile(lambda x: x * scale, (x,))
        return {(shared(x)[5, 7].item(), own(x)[1, 2].item()) for _ in range(50)}

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(work, [1, 2, 3])) == [{(64, 1)}, {(256, 4)}, {(576, 9)}]


def test_checked_loops_over_weights_alone():
    index, values = torch.tensor([2, 0, 2]), torch.randn(3, 4)

    def f(x, empty):
        table = torch.zeros(5, 4).index_add(0, index, values)
        nothing = empty.reshape(3, 0)
        return x + table, nothing.index_add(0, index, nothing)

    check(f, torch.randn(5, 4), torch.zeros(0))


def test_each_of_many_tensors_is_checked_at_every_call():
    def f(xs, *, scale):
        return torch.stack(xs, -1) * scale

    xs, scale = [torch.randn(3, 3) for _ in range(10)], torch.randn(10)
    compiled = check(f, xs, scale=scale)
    for last in (torch.randn(3, 3), torch.randn(3, 3).T, torch.randn(3, 3)._neg_view(), xs[0]):
        assert_agrees(compiled, f, [*xs[:-1], last], scale=scale)
    compiled = tallow.compile(f, (xs,), {"scale": scale})
    compiled(xs, scale=scale)
    assert compiled([*xs[:-1], torch.randn(3, 3, requires_grad=True)], scale=scale).requires_grad
    for wrong in (torch.randn(3, 4), torch.randn(3, 3).double(), xs[0].to_sparse(), 1.0):
        with pytest.raises(tallow.ArgumentError):
            compiled([*xs[:-1], wrong], scale=scale)
