"""Ops that serve a backward pass give eager's dtypes, shapes and values if called directly."""

import itertools

import pytest
import torch
from torch.export import Dim

from harness import assert_agrees, check
from tallow.dynamo import tallow_backend

aten = torch.ops.aten


def test_backward_ops_promote_as_eager():
    def f(pairs, odd):
        promoting = [
            (aten.threshold_backward(g, x, 0.5), aten.hardshrink_backward(g, x, 0.5))
            for g, x in pairs
        ]
        like_input = [
            (aten.native_dropout_backward(g, x, 2.0), aten.mse_loss_backward(g, x, x * 2, 0))
            for g, x in pairs[:4]
        ]
        losses = aten.smooth_l1_loss_backward(pairs[1][0], odd, odd * 2, 0, 1.0)
        return promoting, like_input, losses

    x = torch.arange(-4, 4) / 2
    pairs = [(x, x.double()), (x.double(), x), (x.half(), x), (x.half(), x.bfloat16())]
    pairs += [(x.long(), x), (x, x.long()), (x[0].double(), x)]
    check(f, [(g + 3, x.clone()) for g, x in pairs], x.where(x != 1, torch.nan))


@pytest.mark.parametrize(
    ("dtype", "size"),
    [(torch.float32, Dim.STATIC), (torch.float64, Dim.AUTO), (torch.bfloat16, Dim.AUTO)],
)
def test_the_side_results_of_embedding_bag(dtype, size):
    ops = aten._embedding_bag, aten._embedding_bag_forward_only, torch.embedding_bag

    def f(table, indices, offsets, shares):
        cases = itertools.product(ops, (0, 1, 2), (False, True), (-1, 1))
        results = [
            op(table, indices, offsets, False, mode, False, None, has_last, padding)
            for op, mode, has_last, padding in cases
            if op is not torch.embedding_bag or padding > 0
        ]
        weighted = torch.embedding_bag(table, indices.int(), offsets, per_sample_weights=shares)
        narrow = torch.embedding_bag(table, indices.int(), offsets.int(), include_last_offset=True)
        return results, weighted, narrow, torch.embedding_bag(table.t()[:, :3], indices, offsets)

    table, shares = torch.randint(-9, 9, (4, 5)).to(dtype), torch.arange(7).to(dtype)
    indices = torch.tensor([3, 1, 0, 2, 2, 1, 1])
    whole, early = ((table, indices, torch.tensor([0, 2, 2, 5, last]), shares) for last in (7, 6))
    check(f, *whole, also=[early], dynamic_shapes=(None, None, {0: size}, None))


def test_a_weight_that_learns_has_one_size_for_each_bag():
    bags = torch.nn.EmbeddingBag(4, 2)

    def f(indices, offsets):
        return torch.embedding_bag(bags.weight, indices, offsets, include_last_offset=True)

    check(f, torch.tensor([3, 1, 0]), torch.tensor([0, 2, 3]))


def test_the_backend_corrects_the_same_rules():
    def f(table, indices, offsets):
        bags = [
            torch.embedding_bag(table, indices, offsets, mode=mode, include_last_offset=True)
            for mode in (0, 1, 2)
        ]
        return bags, aten.threshold_backward(table, table.float() - 3, 0)

    args = torch.arange(8).view(4, 2).bfloat16(), torch.tensor([3, 1, 0]), torch.tensor([0, 2, 3])
    assert_agrees(torch.compile(f, backend=tallow_backend, fullgraph=True), f, *args)
