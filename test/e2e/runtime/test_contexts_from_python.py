"""Contexts in Python: copies of the state over one module, and their tensors by name."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn

import tallow
from commands import compile_text

X = torch.arange(4.0)


class Tally(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4).requires_grad_(False)
        self.grid = nn.Buffer(torch.arange(8.0).view(4, 2).t())
        self.count, self.seen = torch.tensor(0), nn.Buffer(torch.zeros(3, dtype=torch.bool))

    def forward(self, x):
        self.grid.add_(self.layer(x))
        self.seen[1].logical_not_()
        self.count = self.count + 1
        return self.count

    def peek(self):
        return self.grid * self.count


def assert_state(compiled, model):
    expected = {"grid": model.grid, "seen": model.seen, "count": model.count}
    torch.testing.assert_close(dict(compiled.state), expected)


@pytest.fixture
def model():
    return Tally()


@pytest.fixture
def compiled(model, each_target):
    return tallow.compile_methods(copy.deepcopy(model), {"forward": (X,), "peek": ()})


@pytest.mark.every_target
def test_contexts_are_created_cloned_reset_and_saved(model, compiled, tmp_path):
    compiled(X), model(X)
    compiled.save(tmp_path / "first")
    for first in (tallow.load(tmp_path / "first"), compiled.new_context()):
        later = copy.deepcopy(model)
        first(X), later(X)
        fresh, clone = first.new_context(), first.clone_context()
        first(X)
        assert_state(fresh, model), assert_state(clone, later), assert_state(compiled, model)
        first.state.reset()
        assert_state(first, model)
        del first, fresh
        gc.collect()
        clone.peek.save(tmp_path / "second")
        torch.testing.assert_close(tallow.load(tmp_path / "second").peek(), later.peek())


@pytest.mark.every_target
def test_state_is_read_and_written_by_name(compiled):
    for owner in (compiled, compiled.new_context()):
        earlier, values = owner(X), torch.randn(2, 8)[:, ::2]
        kept = int(earlier)
        owner.state["grid"], owner.state["count"] = values, torch.tensor(3)
        owner.state["grid"].zero_()  # It is a copy.
        assert owner.peek().equal(values * 3) and earlier == kept
        for wrong in (values.double(), values[0], values.to("meta"), 3):
            with pytest.raises(tallow.ArgumentError, match="'grid'.*float32 and shape .2, 4."):
                owner.state["grid"] = wrong
        with pytest.raises(KeyError, match="no state named 'layer.bias', but only"):
            owner.state["layer.bias"] = X
        assert "grid" in owner.state and owner.state.get("absent") is None
    with pytest.raises(tallow.Error, match="the model's own"):
        compiled.state.reset()


@pytest.mark.every_target
def test_contexts_run_at_once(model, compiled):
    first = compiled.new_context()

    def work(scale):
        context, twin = first.new_context(), copy.deepcopy(model)
        for _ in range(20):
            assert context(X * scale) == twin(X * scale)
        torch.testing.assert_close(context.peek(), twin.peek())

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(8)))


def test_a_context_of_one_function_outlives_a_change_to_its_model(model):
    compiled = tallow.compile(model, (X,))
    context, twin = compiled.new_context(), copy.deepcopy(model)
    model.layer.weight.mul_(2)
    context(X), twin(X)
    assert_state(context, twin)
    with pytest.raises(tallow.ChangedError):
        compiled.new_context()


def test_each_function_of_ir_is_a_method(tmp_path):
    functions = (
        f"func.func @{name}(%x: tensor<4xf32>) -> tensor<4xf32> {{\n"
        f"  %y = arith.{name}f %x, %x : tensor<4xf32>\n  return %y : tensor<4xf32>\n}}\n"
        for name in ("add", "mul")
    )
    loaded = tallow.load(compile_text("".join(functions), tmp_path)).new_context()
    assert loaded.add(X).equal(X + X) and loaded["mul"](X).equal(X * X) and not loaded.state
