"""Grouped matmuls, as mixtures of experts make them, and matmuls whose M may be 1 at run time."""

import pytest
import torch
from torch.export import Dim

import tallow
from harness import check


def ends(*offsets):
    return torch.tensor(offsets, dtype=torch.int32)


@pytest.mark.every_target
def test_groups_of_rows_and_batches():
    experts = torch.randn(3, 24, 16).bfloat16()

    def multiply(x, offsets, given):
        return (
            torch._grouped_mm(x, experts.mT, offsets),
            torch._grouped_mm(x, given, offsets),
            torch._grouped_mm(x.view(3, 4, 16), given),
        )

    x, given = torch.randn(12, 16).bfloat16(), torch.randn(3, 16, 8).bfloat16()
    others = [(x, ends(*offsets), given) for offsets in [(0, 0, 12), (12, 12, 12)]]
    compiled = check(multiply, x, ends(1, 10, 12), given, also=others)
    for offsets, message in [((5, 4, 12), "must not decrease"), ((5, 6, 13), "beyond the last")]:
        with pytest.raises(tallow.ExecutionError, match=message):
            compiled(x, ends(*offsets), given)


def test_a_row_has_one_result_whatever_the_number_of_rows():
    model, x = torch.nn.Sequential(torch.nn.Linear(300, 277), torch.nn.GELU()), torch.randn(20, 300)
    also = [(x[:rows],) for rows in (0, 1, 2, 9)]
    compiled = check(model, x, dynamic_shapes=({0: Dim("rows")},), also=also)
    assert all(torch.equal(compiled(x[:rows]), compiled(x)[:rows]) for rows in (1, 2, 9))
