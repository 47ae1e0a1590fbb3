"""`torch.cond` and `while_loop`, and the torch.prim.If and torch.prim.Loop that they become."""

import pytest
import torch
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim

import tallow
from harness import assert_agrees, check


def test_cond_takes_either_branch():
    class Gated(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(3, 3)

        def forward(self, x):
            def nested(x):
                inner = torch.cond(x.amin() < -5, lambda x: x * 2, lambda x: x.cos(), (x,))
                return inner, x.sum(0)

            y, total = torch.cond(x.sum() > 0, lambda x: (self.linear(x), x.amax(0)), nested, (x,))
            return y + x, total

    x = torch.rand(4, 3)
    others = [(-x,), (x - 9,), (torch.rand(7, 3),)]
    check(Gated(), x, dynamic_shapes=[{0: Dim("n")}], also=others)


def test_cond_on_a_size_with_branches_of_different_sizes():
    def f(x):
        return torch.cond(x.shape[0] > 4, lambda x: x[:2].clone(), lambda x: x + 1, (x,)) * 2

    check(f, torch.rand(6), dynamic_shapes=[{0: Dim("n", min=3)}], also=[(torch.rand(3),)])


def test_only_the_branch_taken_can_fail():
    def f(x, index):
        return torch.cond((index < 3).all(), lambda: x[index], lambda: x[:1] * 0, ())

    check(f, torch.rand(3), torch.tensor([2]), also=[(torch.rand(3), torch.tensor([10**9]))])


def test_while_loop_runs_any_number_of_trips():
    def f(x, weight, limit):
        def body(i, x, previous):
            return i + 1, torch.tanh(x @ weight), x.clone()

        return while_loop(lambda i, x, previous: i < limit, body, (torch.tensor(0), x, x * 0))

    x, weight = torch.randn(2, 5), torch.randn(5, 5)
    others = [(x, weight, torch.tensor(trips)) for trips in (0, 1)]
    check(f, x, weight, torch.tensor(4), also=others)


def test_a_branch_inside_a_loop():
    def collatz(n):
        def body(n, steps):
            return torch.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1, ()), steps + 1

        return while_loop(lambda n, steps: n != 1, body, (n, torch.tensor(0)))

    check(collatz, torch.tensor(27), also=[(torch.tensor(1),)])


GROWING = """
!any = !torch.vtensor
!pair = !torch.vtensor<[2],f32>
!carried = !any
func.func @f(%x: !pair, %trips: !torch.int) -> (!any, !torch.int) {
  %true = torch.constant.bool true
  %zero = torch.constant.int 0
  %r:2 = torch.prim.Loop %trips, %true, init(%x, %zero) {
  ^bb0(%i: !torch.int, %y: !carried, %total: !torch.int):
    %parts = torch.prim.ListConstruct %y, %x : (!carried, !pair) -> !torch.list<vtensor>
    %longer = torch.aten.cat %parts, %zero : !torch.list<vtensor>, !torch.int -> !any
    %sum = torch.aten.add.int %total, %i : !torch.int, !torch.int -> !torch.int
    torch.prim.Loop.condition %true, iter(%longer, %sum : !any, !torch.int)
  } : (!torch.int, !torch.bool, !pair, !torch.int) -> (!any, !torch.int)
  return %r#0, %r#1 : !any, !torch.int
}
"""


def test_a_counted_loop_may_grow_what_it_carries(each_target):
    def f(x, trips):
        return x.repeat(1 + max(trips, 0)), sum(range(trips))

    compiled = tallow.compile_mlir(GROWING)
    for trips in (-1, 0, 1, 5):
        assert_agrees(compiled, f, torch.rand(2), trips)


def test_a_loop_keeps_to_its_declared_size(each_target):
    compiled = tallow.compile_mlir(GROWING.replace("!carried = !any", "!carried = !pair"))
    assert compiled(torch.ones(2), 1)[0].shape == (4,)
    with pytest.raises(tallow.Error, match="declared size"):
        compiled(torch.ones(2), 2)
