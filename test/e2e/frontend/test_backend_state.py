"""`torch.compile`: memory that is shared, or that changes between the two passes."""

import copy

import pytest
import torch
from torch import nn
from torch._dynamo.exc import BackendCompilerFailed
from torch.nn import functional

import tallow
from routes import Model, compile_by


def scale_and_subtract(a, b):
    a.mul_(3)
    return a - b, a[1:]


OVERLAPS = [
    lambda x: (x[:6].clone(), x[3:9].clone()),
    lambda x: (x[:6], x[3:9]),
    lambda x: (x[2:8].detach(), x[:6].detach()),
    lambda x: (x[:6], x[6:]),
    lambda x: (x[::2], x[1::2]),
]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("first", [0, 1], ids=["apart at first", "overlapping at first"])
def test_arguments_may_overlap_otherwise_in_each_call(first, dynamic):
    compiled = compile_by("backend", scale_and_subtract, dynamic=dynamic)
    for split in (OVERLAPS[first], *OVERLAPS):
        ours, theirs = torch.arange(12.0), torch.arange(12.0)
        torch.testing.assert_close(compiled(*split(ours)), scale_and_subtract(*split(theirs)))
        torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize("view", [lambda x: x.unfold(0, 3, 1), lambda x: x.expand(3, -1)])
def test_an_argument_may_overlap_itself(view):
    def f(x):
        x[1].add_(1)
        return x * 2

    ours, theirs = torch.arange(5.0), torch.arange(5.0)
    torch.testing.assert_close(
        (compile_by("backend", f)(view(ours)), ours), (f(view(theirs)), theirs)
    )


def test_gradients_flow_through_arguments_that_overlap():
    def gradient(function):
        leaf = torch.arange(9.0, requires_grad=True)
        function(leaf[:6] * 1, leaf[3:] * 1)
        memory = leaf * 1
        loss = function(memory[:6], memory[3:])[0].square().sum() + memory.square().sum()
        return torch.autograd.grad(loss, leaf)

    compiled = compile_by("backend", scale_and_subtract)
    torch.testing.assert_close(gradient(compiled), gradient(scale_and_subtract))


def test_an_overlap_of_unrelated_tensors_is_refused():
    memory = torch.arange(9.0)
    with pytest.raises(tallow.CompileError, match="shares memory with another"):
        compile_by("backend", scale_and_subtract)(*map(torch.from_dlpack, (memory[:6], memory[3:])))
    assert torch.equal(memory, torch.arange(9.0))


def test_what_eager_does_not_keep_may_change_before_the_backward_pass():
    def f(model, x):
        y = ((x - model.mean) * (model.mean + 2)).sin() @ model.weight
        model.mean.lerp_(x.detach().mean(0), 0.5)
        return y, (y + 1).sin()

    def run(function, model):
        leaf = torch.linspace(0, 1, 12).view(4, 3).requires_grad_()
        x = leaf * 1
        first, second = function(x), function(x * 2)
        x.add_(1)
        (first[0].relu_() + first[1] + second[1]).sum().backward()
        return leaf.grad, model.weight.grad, model.mean

    model = Model(f, mean=torch.rand(3), weight=nn.Parameter(torch.randn(3, 3)))
    twin = copy.deepcopy(model)
    torch.testing.assert_close(run(compile_by("backend", model), model), run(twin, twin))


def test_assigning_a_buffers_data():
    def f(model, x):
        model.mean.data = model.mean / 2 + x
        return x - model.mean

    model, twin = (Model(f, mean=torch.ones(3)) for _ in range(2))
    compiled = compile_by("backend", model)
    for x in torch.randn(2, 3):
        torch.testing.assert_close((compiled(x), model.mean), (twin(x), twin.mean))


def test_a_backward_pass_with_dynamic_sizes_may_run_twice():
    x = torch.randn(3, 3, requires_grad=True)
    loss = compile_by("backend", lambda x: (x @ x).sin().sum(), dynamic=True)(x)
    first, second = (torch.autograd.grad(loss, x, retain_graph=True) for _ in range(2))
    torch.testing.assert_close((first, second), (torch.autograd.grad((x @ x).sin().sum(), x),) * 2)


@pytest.mark.parametrize("budget", [0.0, 0.3])
def test_random_numbers_are_kept_under_any_memory_budget(budget):
    def f(x):
        return functional.dropout(functional.dropout(x * 3) @ torch.eye(8)) * torch.rand_like(x)

    x = torch.ones(16, 8, requires_grad=True)
    with torch._functorch.config.patch(activation_memory_budget=budget):
        y = compile_by("backend", f)(x)
        y.sum().backward()
    assert y.count_nonzero() > 0
    torch.testing.assert_close(x.grad, y)


def test_equal_random_ops_are_not_merged():
    draws = (
        torch.randn_like,
        lambda x: torch.randint_like(x, 1000),
        lambda x: torch.empty_like(x).uniform_(),
        lambda x: torch.empty_like(x).normal_(),
        lambda x: torch.empty_like(x).exponential_(),
        functional.dropout,
    )
    x = torch.ones(64, requires_grad=True)
    pairs = compile_by("backend", lambda x: [(x * f(x), x * f(x)) for f in draws])(x)
    assert [torch.equal(*pair) for pair in pairs] == [False] * len(draws)


def test_dropout_in_a_branch_that_is_differentiated_is_refused():
    def f(x):
        return torch.cond(x.sum() > 0, lambda x: functional.dropout(x * 2), torch.neg, (x,))

    with pytest.raises(BackendCompilerFailed, match="with other random numbers"):
        compile_by("backend", f)(torch.ones(8, requires_grad=True))
