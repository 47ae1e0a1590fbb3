"""Any number of threads gives the same bits, and each has tasks to take."""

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
