"""Norms and moments keep their accuracy where the mean is far larger than the deviation."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import tallow
from harness import check, check_training

LEVELS = torch.tensor([25.1, 293.15, 1013.35, -7777.7, 0.1, 3e4])[:, None]


def norms(x):
    image = x.view(2, 3, -1)
    batch = F.batch_norm(x.t(), None, None, training=True)
    return torch.layer_norm(x, x.shape[1:]), F.group_norm(image, 3), F.instance_norm(image), batch


def moments(x):
    return norms(x), torch.var_mean(x, 1), x.std(1), x.t().contiguous().std(0), x.mean(1)


@pytest.mark.every_target
@pytest.mark.parametrize(("length", "size"), [(65536, Dim.STATIC), (777, Dim.AUTO)])
def test_flat_rows_have_no_spread_at_all(length, size, each_target):
    def f(x):
        return *norms(x), x.std(1), torch.var_mean(x, 1)[1] - x[:, 0]

    compiled = tallow.compile(f, (LEVELS.repeat(1, length),), dynamic_shapes=({1: size},))
    for scale in (1, 1e9, 1e33):
        assert not any(y.any() for y in compiled(LEVELS.repeat(1, length) * scale))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_large_means_and_outliers(dtype):
    noise = torch.randn(6, 5000)
    spiked = noise.index_fill(1, torch.tensor(0), 3e4)
    rows = [LEVELS * (1 + spread * noise) for spread in (0, 1e-6, 1e-2)] + [spiked, noise.sort()[0]]
    first, *others = [(x.to(dtype),) for x in rows]
    check(moments, *first, also=others)


def test_a_variance_of_a_few_last_places():
    x = 1e4 + torch.randint(3, (4, 1000)) / 1024
    variance = tallow.compile(lambda x: x.var(1), (x,))(x)
    torch.testing.assert_close(variance, x.double().var(1).float(), rtol=1e-5, atol=0)


def test_rows_that_are_not_finite():
    x = torch.randn(6, 100)
    x[0, 0], x[1, 99], x[2, 50], x[3, :] = torch.inf, -torch.inf, torch.nan, torch.inf
    check(lambda x: (torch.layer_norm(x, [100]), x.var(1), x.mean(1)), x)


def test_gradients_at_a_large_mean():
    check_training(norms, (LEVELS * (1 + 1e-4 * torch.randn(6, 3000))).requires_grad_())


def test_running_statistics_with_a_large_mean():
    model = torch.nn.BatchNorm1d(6).eval()
    model.running_mean, model.running_var = LEVELS[:, 0], torch.zeros(6)
    x = LEVELS.t().repeat(9, 1)
    assert not tallow.compile(model, (x,))(x).any()
