"""Any number of threads gives the same bits, and each has tasks to take."""

import torch

import tallow


def test_many_threads_run_each_task_once():
    """Kernels with fewer tasks than threads, with a few more, and with too little work for all."""

    def f(x, w):
        for rows in 3, 17, 70, 1000:
            x = x + (x[:rows] @ w).softmax(-1).cumsum(0)[-1]
        return x

    x, w = torch.randn(1000, 256), torch.randn(256, 256)
    compiled, threads = tallow.compile(f, (x, w)), torch.get_num_threads()
    try:
        torch.set_num_threads(1)
        expected = compiled(x, w)
        for count in 2, 3, 16, 67:
            torch.set_num_threads(count)
            compiled(-x, w)  # A task that is skipped would leave this call's numbers.
            assert torch.equal(compiled(x, w), expected)
    finally:
        torch.set_num_threads(threads)
