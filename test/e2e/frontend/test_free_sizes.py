"""`dynamic_shapes=True`, and models that test their sizes: each side is compiled, or is named."""

import warnings

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import tallow
from harness import Net, assert_agrees, check

AUTO = ({0: Dim.AUTO},)


@pytest.fixture(autouse=True)
def _nothing_is_left_out():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "the compiled .* will refuse")
        yield


def ones(*shapes):
    return tuple(torch.randn(shape) for shape in shapes)


def test_a_batch_of_one_is_freed_and_a_single_channel_is_not():
    model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU())
    others = [ones((3, 1, 5, 9)), ones((1, 1, 3, 3))]
    compiled = check(model, *ones((1, 1, 8, 8)), dynamic_shapes=True, also=others)
    with pytest.raises(tallow.ArgumentError, match=r"shape \[\?, 1, \?, \?\] was expected"):
        compiled(*ones((1, 2, 8, 8)))


def test_sizes_of_one_grow_together_unless_they_are_broadcast():
    def f(x, mask, rows, scale):
        return x * mask, rows * scale

    others = [ones((3, 6), (3, 6), (2, 7), (1, 7))]
    check(f, *ones((1, 1), (1, 1), (4, 5), (1, 5)), dynamic_shapes=True, also=others)


def test_the_example_is_never_given_up_for_other_sizes():
    compiled = check(lambda x: x.squeeze(0) * 2, *ones((1, 3)), dynamic_shapes=True)
    assert compiled(torch.ones(1, 5)).shape == (5,)

    def step(m, x):
        m.last = m.last + x
        return m.last.sum()

    model = Net(step, last=torch.zeros(1, 3))
    compiled = tallow.compile(model, (torch.ones(1, 3),), dynamic_shapes=True)
    assert [compiled(torch.ones(1, 3)).item() for _ in range(2)] == [3, 6]


def test_a_size_that_cannot_be_symbolic_leaves_the_others_free():
    def f(x):
        return x * {4: 0.5}[x.shape[1]]

    check(f, *ones((1, 4)), dynamic_shapes=True, also=[ones((3, 4))])


def test_methods_and_ir_take_it_too():
    layer, x = nn.Linear(4, 3), torch.randn(1, 4)
    for shapes in (True, {"forward": True}):
        methods = tallow.compile_methods(layer, {"forward": (x,)}, dynamic_shapes=shapes)
        assert_agrees(methods, layer, torch.randn(5, 4))
    assert "!torch.vtensor<[?,4],f32>" in tallow.export_mlir(layer, (x,), dynamic_shapes=True)
    assert "!torch.vtensor<[1,4],f32>" in tallow.export_mlir(layer, (x,), dynamic_shapes=False)


def by_remainder(x):
    return x * 2 if x.shape[0] % 3 == 0 else x[1:] + 1


def by_threshold(x):
    if x.shape[0] > 10:
        return x[10:] * x[10]
    return x.flip(0) if x.shape[0] > 2 else x - 1


def by_equality(x):
    return x.view(2, 3).sum(0) if x.shape[0] == 6 else x.cumsum(0)


def with_small_sizes_of_its_own(x):
    if x.shape[0] % 2:
        return x / x.shape[0] if x.shape[0] > 1 else -x
    return x[::2]


@pytest.mark.parametrize(
    ("f", "size"),
    [
        (by_remainder, 6),
        (by_threshold, 6),
        (by_threshold, 11),
        (by_equality, 6),
        (by_equality, 4),
        (with_small_sizes_of_its_own, 4),
    ],
)
def test_each_side_of_a_condition_is_compiled(f, size):
    check(f, *ones(size), dynamic_shapes=AUTO, also=[ones(n) for n in range(14)])


@pytest.mark.parametrize("f", [by_threshold, by_equality])
def test_a_named_dim_keeps_its_range_on_each_side(f):
    dims = ({0: Dim("n", max=20)},)
    compiled = check(f, *ones(4), dynamic_shapes=dims, also=[ones(n) for n in range(21)])
    with pytest.raises(tallow.ArgumentError, match="at most 20"):
        compiled(*ones(21))


def test_a_side_with_its_own_weights_is_saved_and_guarded(tmp_path):
    def step(m, x):
        y = (m.square if x.shape[0] == x.shape[1] else m.other)(x[..., None])
        return y, y[0]

    model = Net(step, square=nn.Linear(1, 2), other=nn.Linear(1, 2))
    compiled = tallow.compile(model, ones((3, 3)), dynamic_shapes=True, cpu="host")
    compiled.save(tmp_path)
    for each in (compiled, tallow.load(tmp_path)):
        for shape in [(3, 3), (1, 1), (1, 4), (5, 2)]:
            assert_agrees(each, model, *ones(shape))
            whole, row = each(*ones(shape))
            assert row.data_ptr() == whole.data_ptr()
    nn.init.zeros_(model.square.weight)
    with pytest.raises(tallow.ChangedError, match="square.weight"):
        compiled(*ones((3, 3)))


def test_sizes_that_the_model_refuses_need_no_warning():
    def f(x):
        if x.shape[0] % 4:
            raise ValueError("pad it to fours")
        return x.view(-1, 4)

    compiled = check(f, *ones(8), dynamic_shapes=True, also=[ones(12)])
    words = r"x.shape\[0\] % 4 == 0, but x.shape\[0\] = 9 \(pad it to fours\)"
    with pytest.raises(tallow.ArgumentError, match=words):
        compiled(*ones(9))


@pytest.mark.parametrize(
    ("f", "words", "refused"),
    [
        (lambda x: x.sum() if x.shape[0] > 8 else x + 1, "is at least 9: its results", 9),
        (lambda x: x + 1 if x.shape[0] % 2 == 0 else x[x[0].item() > 0], "is not a multiple", 3),
        (lambda x: x * np.log(int(x.shape[0] // 4) + 1), "is not from 4 to 7", 8),
        (torch.squeeze, "is 1: its results then have another form", 1),
    ],
)
def test_sizes_that_are_left_out_are_named_when_compiling(f, words, refused):
    with pytest.warns(UserWarning, match=rf"refuse some sizes.*\n  \S+.shape\[0\] {words}") as seen:
        compiled = tallow.compile(f, ones(4), dynamic_shapes=AUTO)
    assert seen[0].filename == __file__
    assert_agrees(compiled, f, *ones(6))
    with pytest.raises(tallow.ArgumentError):
        compiled(*ones(refused))
