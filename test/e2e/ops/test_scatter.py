"""Scatters, assignments through indices, and ops whose sizes depend on data."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import tallow
from harness import check

aten = torch.ops.aten


def numbers(*shape, dtype=torch.float32):
    return torch.randint(-4, 5, shape).to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_scatter_reductions(dtype):
    def f(x, index, source):
        return [
            x.scatter_reduce(1, index, source, how, include_self=included)
            for how in ("sum", "prod", "mean", "amax", "amin")
            for included in (False, True)
        ]

    check(f, numbers(4, 5, dtype=dtype), torch.randint(5, (3, 4)), numbers(4, 7, dtype=dtype))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bool, torch.complex64])
def test_scatters_with_duplicates(dtype):
    def f(x, index, source):
        return (
            x.scatter(0, index, source),
            x.scatter(-1, index[:4], 1),
            x.scatter_add(0, index, source),
            x.scatter(0, index[:0], source),
            x[0, 0].scatter(0, index[0, 0] * 0, source[0, 0]),
            x.index_add(1, index[0], source[:4, :3]),
            x.index_copy(0, index[0], source[:3, :5]),
            x.index_fill(1, index[0] - 2, 0),
            x.put(index[0] - 3, source[0, :3], accumulate=True),
        )

    check(f, numbers(4, 5, dtype=dtype), torch.randint(3, (6, 3)), numbers(6, 6, dtype=dtype))


def test_index_put():
    def f(x, i, j, values):
        return (
            x.index_put((i,), values[0, 0]),
            x.index_put((i, j), values[0]),
            x.index_put((i[:, None], j), values[:, :1], accumulate=True),
            aten.index_put(x, [None, i], values),
            aten.index_put(x, [i, None, j], values[:, :3], True),
            x.index_put((x > 0,), values[0, 0]),
            x.index_put((x[:, :, 0] > 0,), values[0], accumulate=True),
            x.index_add(0, j, x[i], alpha=-2),
        )

    i, j = torch.tensor([-1, 2, 0, 2]), torch.tensor([1, 0, 1, 0])
    check(f, numbers(3, 3, 4), i, j, numbers(4, 4))


@pytest.mark.parametrize(
    ("f", "bad"),
    [
        (lambda x, i: x.scatter(0, i, 1.0), -1),
        (lambda x, i: x.index_add(0, i, x[:1]), 4),
        (lambda x, i: x.index_put((i,), x[0]), -5),
    ],
)
def test_an_index_out_of_range_is_an_error(f, bad):
    compiled = check(f, numbers(4), torch.tensor([3]))
    with pytest.raises(tallow.ExecutionError, match="out of range"):
        compiled(numbers(4), torch.tensor([bad]))


def test_sizes_that_depend_on_data():
    def f(x):
        mask = x > 0
        return (
            x.nonzero(),
            x[0, 0].nonzero(),
            x.masked_select(mask[0]),
            x[mask],
            x[:, mask[0]],
            x.masked_scatter(mask, x * 10),
            x.nonzero_static(size=9, fill_value=-2),
            torch.repeat_interleave(x[0].long().abs()),
            x.flatten().long().abs().bincount(minlength=2),
        )

    shapes = ({0: Dim.DYNAMIC, 1: Dim.DYNAMIC},)
    others = [(torch.zeros(2, 3),), (torch.ones(5, 2),)]
    check(f, numbers(3, 5), dynamic_shapes=shapes, also=others, exact=True)


def test_masked_scatter_needs_enough_elements():
    x = torch.ones(4)
    compiled = check(lambda x, mask: x.masked_scatter(mask, x[:2]), x, x < 0)
    with pytest.raises(tallow.ExecutionError, match="an element for each"):
        compiled(x, x > 0)


def test_unique():
    def f(x):
        everything = {"return_inverse": True, "return_counts": True}
        return (
            x.unique(),
            x.unique(**everything),
            x.unique(dim=0, **everything),
            x.unique_consecutive(**everything),
            x.unique_consecutive(dim=1, **everything),
        )

    check(f, torch.randint(2, (9, 3)), also=[(torch.zeros(9, 3, dtype=torch.int64),)])


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_embedding_bag(mode):
    def f(weight, indices, offsets):
        scales = weight[indices, 0] if mode == "sum" else None
        return (
            F.embedding_bag(indices, weight, offsets, mode=mode, per_sample_weights=scales),
            F.embedding_bag(indices, weight, offsets, mode=mode, padding_idx=2),
            F.embedding_bag(indices, weight, offsets, mode=mode, include_last_offset=True),
        )

    check(f, torch.randn(5, 3), torch.tensor([1, 2, 4, 2, 0, 3]), torch.tensor([0, 3, 3, 4, 6]))


def test_embedding_shrinks_the_long_rows_that_it_reads():
    check(
        lambda w, i: F.embedding(i, w, max_norm=1.5), torch.randn(6, 3), torch.tensor([4, 1, 1, 0])
    )
