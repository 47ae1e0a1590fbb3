"""Views, slices, joins, creation and indexing agree with eager."""

import pytest
import torch
import torch.nn.functional as F
from torch.export import Dim

import tallow
from lowerings import TYPICAL_DTYPES, check_cases, for_dtypes, sample

VIEWS = {
    "reshape": lambda x: (x.reshape(-1), x.reshape(x.shape[1], 1, -1), x.view(1, -1, x.shape[0])),
    "like": lambda x: (x.flatten().view_as(x), x[:1].expand_as(x), x.clone(), x.detach()),
    "flatten": lambda x: (
        x.flatten(1),
        x.flatten(0, 1),
        x.flatten().unflatten(0, (x.shape[0], -1)),
    ),
    "squeeze": lambda x: (x[None, :, None].squeeze(0), x.unsqueeze(-1).squeeze((-1,))),
    "permute": lambda x: (x.permute(2, 0, 1), x.transpose(0, -1), x[0].t(), x.movedim(0, 2)),
    "expand": lambda x: (x[:, :1].expand(2, -1, 3, -1), x.broadcast_to(2, *x.shape)),
    "repeat": lambda x: (x.repeat(2, 1, 3, 2), x.tile(2), x.repeat_interleave(2, 1)),
    "flip": lambda x: (x.flip(0, -1), x.roll(2, 1), x.roll((-1, 7), (0, 2)), x.roll(5)),
    "copy": lambda x: torch.empty_like(x).copy_(x[0]),
    "parts": lambda x: torch.view_as_complex(torch.view_as_real(x) * 2),
    "bits": lambda x: (
        x.view({2: torch.int16, 4: torch.int32}[x.element_size()]) if x.is_floating_point() else x
    ),
}

SLICES = {
    "slice": lambda x: (x[1:], x[:, :-1], x[..., 1::2], x[:, -2:], x[:, 3:1], x[..., -99:99:3]),
    "select": lambda x: (x[0], x[:, -1], x[1, 2, 3], x.narrow(2, -3, 2)),
    "slice_scatter": lambda x: x.slice_scatter(x[:, 1::2].flip(0), 1, 1, None, 2),
    "select_scatter": lambda x: x.select_scatter(x[:, 0], 1, -1),
    "diagonal": lambda x: (x.diagonal(), x.diagonal(1, 2, 0), x.diagonal(-1, 1, 2)),
    "diagonal_scatter": lambda x: x.diagonal_scatter(x.diagonal(1, 2, 0).flip(0), 1, 2, 0),
    "unfold": lambda x: x.unfold(2, 3, 2),
    "split": lambda x: x.split([1, x.shape[2] - 1], 2),
    "cat": lambda x: (torch.cat([x, x[:, 1:], x], 1), torch.stack([x, x.flip(0)], -1)),
    "pad": lambda x: (F.pad(x, (1, 2, 0, 1), value=1), F.pad(x, (-1, 2, 1, -2))),
    "triangles": lambda x: (x.tril(), x.triu(1), x.tril(-2)),
}

STATIC = {
    "pieces": lambda x: (x.split(2, 2), x.chunk(3, 1), x.unbind(1), x[:0].chunk(2)),
    "beyond": lambda x: (x.diagonal(9), x.diagonal(-9), x[:1, :1].squeeze()),
    "mixed_cat": lambda x: torch.cat([x, torch.zeros(0), x == 0]),
}

CREATION = {
    "fills": lambda x: (torch.zeros_like(x), x.new_ones(x.shape[0], 2), torch.full_like(x, 3)),
    "full": lambda x: [torch.full(x.shape, value) for value in (True, 2, 0.5)],
    "fill": lambda x: (x.clone().fill_(x[0, 0, 1]), torch.scalar_tensor(1, dtype=x.dtype)),
    "arange": lambda x: (torch.arange(x.shape[0]), torch.arange(x.shape[2], -3, -2, dtype=x.dtype)),
    "whole_arange": lambda x: [torch.arange(*a, dtype=torch.int64) for a in ((3.1,), (0, 3, 1.5))],
    "float_arange": lambda x: (torch.arange(0.1, 1, 0.2), torch.arange(0.5, x.shape[1], 0.75)),
    "linspace": lambda x: (
        torch.linspace(0, 9, 5, dtype=x.dtype),
        torch.linspace(3, 4, 1),
    ),
    "eye": lambda x: (torch.eye(x.shape[1], dtype=x.dtype), torch.eye(2, x.shape[2])),
}


@for_dtypes(*TYPICAL_DTYPES)
def test_static_sizes(dtype):
    check_cases(VIEWS | SLICES | STATIC | CREATION, sample(3, 4, 5, dtype=dtype))


@pytest.mark.parametrize("cases", [VIEWS, SLICES, CREATION], ids=["views", "slices", "creation"])
def test_dynamic_sizes(cases):
    check_cases(cases, sample(4, 6, 7), others=(sample(5, 8, 19),))


@pytest.mark.parametrize("shape", [(), (0, 4, 5), (3, 4, 0), (1, 1, 1)], ids=str)
def test_degenerate_shapes(shape):
    check_cases(VIEWS | SLICES | STATIC, sample(*shape))


INDEXING = {
    "rows": lambda x, i: (x[i], x[-1 - i], x[:, i.int()], x[..., i[0, 0]]),
    "neighbours": lambda x, i: (x[i, i[0]], x[:, i, i]),
    "apart": lambda x, i: x[i, :, i[:, :1]],
    "index_select": lambda x, i: (x.index_select(-1, i[0]), x.index_select(0, i[0, 0])),
    "embedding": lambda x, i: F.embedding(i, x[0]),
    "gather": lambda x, i: (x.gather(2, i[None]), x[0].gather(0, i[:, :2])),
}


@for_dtypes(*TYPICAL_DTYPES)
def test_indexing(dtype):
    check_cases(INDEXING, sample(3, 4, 5, dtype=dtype), torch.randint(3, (2, 6)))


def test_indexing_with_dynamic_sizes():
    others = sample(5, 6, 20), torch.randint(5, (3, 17))
    check_cases(INDEXING, sample(3, 4, 5), torch.randint(3, (2, 6)), others=others)


@pytest.mark.parametrize(
    ("op", "bad"),
    [
        (lambda x, i: x[i], -4),
        (lambda x, i: F.embedding(i, x), 3),
        (lambda x, i: x.index_select(0, i), -1),
        (lambda x, i: x.gather(1, i[None]), 2**40),
    ],
)
def test_an_index_out_of_range_is_an_error(op, bad, each_target):
    x = sample(3, 4)
    compiled = tallow.compile(op, (x, torch.tensor([0, 1])))
    with pytest.raises(tallow.ExecutionError, match="index out of range"):
        compiled(x, torch.tensor([0, bad]))


def test_a_dynamic_batch_may_be_empty(each_target):
    def f(x):
        return x.reshape(x.shape[0], 2, 3).transpose(1, 2).sum(0), torch.cat([x, x])

    compiled = tallow.compile(f, (sample(4, 6),), dynamic_shapes=[{0: Dim("n", min=0)}])
    torch.testing.assert_close(compiled(sample(0, 6)), f(sample(0, 6)))
