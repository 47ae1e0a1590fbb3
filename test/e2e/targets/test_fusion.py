"""Seeded chains of products, convolutions, reductions and views, which stress fusion's choices."""

import random

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

from harness import check

# Each keeps a rank-4 value near 1 in size. `w(...)` is a weight, and `y` an earlier value that
# broadcasts to `x`.
STEPS = [
    lambda x, y, w, r: x @ w(x.shape[-1], r.choice([3, 16, 20, 33])),
    lambda x, y, w, r: F.linear(x, w(x.shape[-1], x.shape[-1]), w(x.shape[-1])).tanh(),
    lambda x, y, w, r: (x @ y.mT / 8).softmax(-1) @ y if y.shape == x.shape else x,
    lambda x, y, w, r: F.conv2d(x, w(r.choice([4, 18]), x.shape[1], 3, 3) / 3, padding=1),
    lambda x, y, w, r: F.conv2d(x, w(r.choice([9, 16]), x.shape[1], 1, 1)).relu(),
    lambda x, y, w, r: F.conv2d(x, w(x.shape[1], 1, 5, 3), padding=(2, 1), groups=x.shape[1]) / 4,
    lambda x, y, w, r: F.max_pool2d(x, 3, 1, 1),
    lambda x, y, w, r: x.softmax(r.randrange(4)) * 4,
    lambda x, y, w, r: x - x.mean(r.sample(range(4), r.randint(1, 3)), keepdim=True),
    lambda x, y, w, r: x * (x * x + 1).mean(-1, keepdim=True).rsqrt(),
    lambda x, y, w, r: x.amax(r.randrange(1, 4), keepdim=True),
    lambda x, y, w, r: x.sin() + y,
    lambda x, y, w, r: x * y.sigmoid(),
    lambda x, y, w, r: x.transpose(*r.sample(range(1, 4), 2)),
    lambda x, y, w, r: x.flatten(2).unflatten(2, (x.shape[3], x.shape[2])),
    lambda x, y, w, r: x.flatten(1, 2).unsqueeze(r.choice([1, 2, 3])),
    lambda x, y, w, r: torch.cat([x, x.cos()], r.randrange(1, 4)),
    lambda x, y, w, r: x[..., :: r.choice([1, 2])].flip(r.randrange(1, 4)),
    lambda x, y, w, r: F.pad(x, (1, 2), value=0.5),
]


def chain(seed, pool, x):
    r = random.Random(seed)

    def weight(*shape):
        count = torch.Size(shape).numel()
        fan_in = shape[0] if len(shape) < 3 else shape[1]
        return pool[:count].view(shape) / fan_in**0.5

    values = [x]
    for _ in range(r.randint(3, 8)):
        x = values[-1]
        fitting = [
            y
            for y in values
            if all(m in (1, n) for m, n in zip(y.shape[1:], x.shape[1:], strict=True))
        ]
        result = r.choice(STEPS)(x, r.choice(fitting), weight, r)
        if max(result.shape[1:]) <= 130 and result.shape[1:].numel() <= 30_000:
            values.append(result)
    return values[-1], r.choice(values[-3:]) + 1


class Chains(torch.nn.Module):
    def __init__(self, seeds):
        super().__init__()
        self.seeds = seeds
        self.pool = torch.nn.Parameter(torch.randn(30_000))

    def forward(self, x):
        return {seed: chain(seed, self.pool, x * (1 + seed % 7 / 8)) for seed in self.seeds}


@pytest.mark.parametrize(
    "group", [*range(4), *(pytest.param(i, marks=pytest.mark.sweep) for i in range(4, 60))]
)
def test_chains(group):
    r = random.Random(group)
    shape = r.choice([3, 8, 18]), r.choice([5, 12, 26]), r.choice([7, 16, 35])
    model = Chains(range(6 * group, 6 * group + 6))
    if group % 2:
        others = [(torch.randn(5, *shape),)]
        check(model, torch.randn(2, *shape), dynamic_shapes=({0: Dim.AUTO},), also=others)
    else:
        check(model, torch.randn(r.choice([1, 3]), *shape))


@pytest.mark.parametrize("dtype", [torch.float32, torch.half])
def test_a_row_reduction_stores_stages_for_later_kernels(dtype):
    def f(x, w):
        y = F.layer_norm(x, (24,)) * 3
        peak = y.abs().amax(-1, keepdim=True)
        whole = ((y / peak) @ w) * peak + y
        total = x.exp().sum(-1, keepdim=True)
        in_part = (x[:, :2] / total[:, :2]) @ w  # Its rows do not cover `total`.
        return whole, in_part, (x @ w) * total

    args = torch.randn(2, 5, 24, dtype=dtype), torch.randn(24, 24, dtype=dtype) / 5
    other = torch.randn(3, 7, 24, dtype=dtype), args[1]
    free = {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim("n", min=3)}
    check(f, *args, dynamic_shapes=(free, None), also=[other])


@pytest.mark.every_target
@pytest.mark.parametrize("dims", [(), (1,), (0, 1)])
def test_only_the_token_that_is_read_is_computed(dims):
    class Heads(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = torch.nn.ModuleList(
                torch.nn.Sequential(torch.nn.LayerNorm(80), torch.nn.Linear(80, 80))
                for _ in range(4)
            )

        def forward(self, x):
            first, last, both, row = (x + block(x).relu() for block in self.blocks)
            return first[:, 0], last[:, -1:], both[:, 1] - both[:, 2], row[1]

    shapes = (dict.fromkeys(dims, Dim.DYNAMIC),)
    other = torch.randn(2 if 0 in dims else 3, 4 if dims else 5, 80)
    check(Heads(), torch.randn(3, 5, 80), dynamic_shapes=shapes, also=[(other,)])
