"""Any number of threads gives the same bits, and each has tasks to take."""

import random

import pytest
import torch
from torch import nn
from torch.export import Dim

import tallow
from harness import assert_agrees


@pytest.fixture(autouse=True)
def own_threads():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)


def test_many_threads_run_each_task_once():
    """Kernels with fewer tasks than threads, with a few more, and with too little work for all."""

    def f(x, w):
        for rows in 3, 17, 70, 1000:
            x = x + (x[:rows] @ w).softmax(-1).cumsum(0)[-1]
        return x

    x, w = torch.randn(1000, 256), torch.randn(256, 256)
    compiled = tallow.compile(f, (x, w))
    torch.set_num_threads(1)
    expected = compiled(x, w)
    for count in 2, 3, 16, 67:
        torch.set_num_threads(count)
        compiled(-x, w)  # A task that is skipped would leave this call's numbers.
        assert torch.equal(compiled(x, w), expected)


class Small(nn.Module):
    """Layers that have few tasks for two threads."""

    def __init__(self):
        super().__init__()
        self.winograd, self.pointwise = nn.Conv2d(32, 136, 3), nn.Conv2d(16, 200, 1)
        self.gemv = nn.Linear(300, 520)

    def forward(self, image, row, heads):
        attention = nn.functional.scaled_dot_product_attention(heads, heads, heads)
        return self.winograd(image), self.pointwise(image[:, :16]), self.gemv(row), attention


@pytest.mark.parametrize("is_dynamic", [False, True])
def test_tasks_get_finer_with_more_threads(is_dynamic):
    model, free = Small().eval(), Dim.DYNAMIC
    inputs = [
        torch.randn(1, 32, 15, 15),
        torch.randn(1 + is_dynamic, 300),
        torch.randn(1, 2, 90, 32),
    ]
    shapes = ({2: free}, {0: free}, {2: free}) if is_dynamic else None
    compiled = tallow.compile(model, tuple(inputs), dynamic_shapes=shapes)
    inputs[1] = inputs[1][:1]
    assert_agrees(compiled, model, *inputs)
    tasks, results = {}, {}
    for count in 2, 24:
        torch.set_num_threads(count)
        compiled(*(-x for x in inputs))
        profile = compiled.profile(*inputs)
        tiled = (x for x in profile.kernels if x.kind in ("winograd", "contraction", "attention"))
        tasks[count], results[count] = {x.name: x.tasks for x in tiled}, profile.result
    assert all(map(torch.equal, *results.values()))
    assert len(tasks[2]) == 4 and all(tasks[24][name] > few for name, few in tasks[2].items())


def test_a_few_long_rows_of_dynamic_length_are_shared():
    compiled = tallow.compile(
        lambda x: x.softmax(-1), (torch.randn(4, 9),), dynamic_shapes=({1: Dim.DYNAMIC},)
    )
    for length, is_serial in (9, True), (100_000, False):
        [kernel] = compiled.profile(torch.randn(4, length)).kernels
        assert bool(kernel.serial_seconds) == is_serial


def test_a_task_is_costed_for_the_sizes_of_its_call():
    shapes = ({0: Dim.DYNAMIC},)
    compiled = tallow.compile(torch.exp, (torch.randn(9),), dynamic_shapes=shapes)
    for length, is_serial in (9, True), (60_000, False):
        [kernel] = compiled.profile(torch.randn(length)).kernels
        assert bool(kernel.serial_seconds) == is_serial


@pytest.mark.parametrize("seed", range(3))
def test_launches_without_barriers_give_eagers_results(seed):
    """Branches, joins, gathers and overlapping updates, in a random order."""

    def f(x, w, ids):
        chance, values = random.Random(seed), [x, x.flip(0)]
        for _ in range(24):
            y, z = chance.choices(values[-5:], k=2)
            kind = chance.randrange(4)
            if kind == 0:
                values += [(y @ w).tanh(), z.softmax(-1), (y @ w.T).sin()]
            elif kind == 1:
                values.append(torch.stack(chance.choices(values, k=70)).mean(0))
            elif kind == 2:
                values.append(y[ids] @ w)
            else:
                values.append(updated := y.clone())
                for start in chance.choices(range(0, 60, 4), k=6):
                    updated[:, start : start + 6] = z[:, start : start + 6] - updated[:, :1]
        return values[-6:]

    x, w, ids = torch.randn(48, 64), torch.randn(64, 64) / 8, torch.randperm(48)
    shapes = ({0: Dim.AUTO}, None, {0: Dim.AUTO}) if seed == 0 else None
    compiled = tallow.compile(f, (x, w, ids), dynamic_shapes=shapes)
    torch.set_num_threads(1)
    assert_agrees(compiled, f, x, w, ids)
    expected = compiled(x, w, ids)
    for count in 2, 2, 2, 5:
        torch.set_num_threads(count)
        compiled(-x, w, ids)
        assert all(map(torch.equal, compiled(x, w, ids), expected))


def test_a_launch_without_a_barrier_can_fail_its_call():
    def f(table, *ids):
        return torch.stack([nn.functional.embedding_bag(x, table) for x in ids])

    table, ids = torch.randn(50, 64), list(torch.randint(50, (10, 200, 3)))
    compiled = tallow.compile(f, (table, *ids))
    torch.set_num_threads(2)
    with pytest.raises(tallow.ExecutionError, match="out of"):
        compiled(table, *ids[:4], ids[4] + 50, *ids[5:])
    assert_agrees(compiled, f, table, *ids)
