"""Reductions, softmax and the norms agree with eager."""

import functools
import math

import pytest
import torch
import torch.nn.functional as F
from torch.linalg import vector_norm

from harness import check
from lowerings import EVERY_DTYPE, FLOATS, by_name, check_cases, for_dtypes, sample

aten = torch.ops.aten

WHOLE = by_name("sum any all max min argmax argmin mean var std var_mean std_mean")


def along(dim):
    ops = by_name("sum prod any all amax amin max min argmax argmin mean var std logsumexp")
    cases = {name: functools.partial(op, dim=dim) for name, op in ops.items()}
    cases |= {
        "kept": lambda x: (x.sum(dim, keepdim=True), x.any(dim, keepdim=True)),
        "kept_max": lambda x: x.max(dim, keepdim=True),
        "dtype": lambda x: x.sum(dim, dtype=torch.promote_types(x.dtype, torch.float64)),
        "correction": lambda x: torch.var_mean(x, dim, correction=0),
        "norms": lambda x: [vector_norm(x, p, dim) for p in (0, 1, 2, 3.5)],
        "extreme_norms": lambda x: [
            vector_norm(x, p, dim) for p in (math.inf, -math.inf, -1) if x.numel()
        ],
        "softmax": lambda x: (x.softmax(dim), x.log_softmax(dim), aten._safe_softmax(x, dim)),
    }
    return {f"{name}_{dim}": case for name, case in cases.items()}


SEVERAL = {
    "pair": lambda x: (x.sum((0, -1)), x.any((0, 2), keepdim=True), x.all(()), x.prod()),
    "pair_max": lambda x: (x.amax((1, 2)), x.amin((0, 1), keepdim=True)),
    "pair_statistics": lambda x: (x.mean((0, 2)), x.std((1, 2), keepdim=True), x.logsumexp((0, 1))),
    "flat_argmax": lambda x: x.argmax(keepdim=True),
}


@for_dtypes(*EVERY_DTYPE)
def test_reductions(dtype):
    check_cases(WHOLE | along(-1) | SEVERAL, sample(2, 3, 4, dtype=dtype))


def test_dynamic_sizes():
    check_cases(WHOLE | along(1), sample(2, 3, 4), others=(sample(3, 21, 17),))


@pytest.mark.filterwarnings("ignore:.*degrees of freedom")
@pytest.mark.parametrize("shape", [(), (0, 3), (3, 0), (3, 1)], ids=str)
def test_degenerate_shapes(shape):
    check_cases(WHOLE | along(-1), sample(*shape))


def test_special_values():
    inf, nan = math.inf, math.nan
    rows = [[1, nan, 3, nan], [-inf] * 4, [1, inf, inf, 2], [2, 2, -inf, 1], [inf, -inf, 0, 1]]
    cases = along(1)
    del cases["correction_1"]  # The mean of eager's running update is NaN after an infinity.
    check_cases(cases, torch.tensor(rows))


def test_the_extreme_of_a_dim_is_the_element_at_its_index():
    check(lambda x: (x.max(1), x.min(1)), torch.tensor([[-0.0, 0.0], [0.0, -0.0]]), exact=True)


def test_a_sum_over_bool_counts():
    ids = torch.full((2, 128), 7)
    ids[1, 100:] = 3
    compiled = check(lambda ids: torch.ne(ids, 3).sum(-1) - 1, ids)
    assert compiled(ids).tolist() == [127, 99]


def test_variance_survives_a_large_mean():
    check(lambda x: (x.var(-1), F.layer_norm(x, (64,))), sample(2, 64).round() + 4096)


NORMS = {
    "layer": lambda x, c, w: F.layer_norm(x, x.shape[-1:], w, w),
    "layer_2d": lambda x, c, w: F.layer_norm(x, x.shape[-2:], eps=0.1),
    "native_layer": lambda x, c, w: aten.native_layer_norm(x, x.shape[-1:], None, w, 1e-5),
    "rms": lambda x, c, w: (F.rms_norm(x * 1e-3, x.shape[-1:], w), F.rms_norm(x, w.shape, eps=1.0)),
    "group": lambda x, c, w: F.group_norm(x, 3, c, c),
    "native_group": lambda x, c, w: aten.native_group_norm(
        x, None, c, x.shape[0], 6, x.shape[2] * x.shape[3], 2, 1e-5
    ),
    "batch": lambda x, c, w: F.batch_norm(x, c, c * c + 1, -c, c),
    "batch_plain": lambda x, c, w: F.batch_norm(x, c, c * c + 1),
    "batch_training": lambda x, c, w: aten._native_batch_norm_legit(x, c, c, True, 0.1, 1e-5),
    "instance": lambda x, c, w: F.instance_norm(x, weight=c),
}


def norm_arguments(batch, width, dtype=torch.float32):
    return tuple(sample(*shape, dtype=dtype) for shape in [(batch, 6, 3, width), (6,), (width,)])


@for_dtypes(*FLOATS)
def test_norms(dtype):
    check_cases(NORMS, *norm_arguments(2, 5, dtype))


def test_norms_with_dynamic_sizes():
    check_cases(NORMS, *norm_arguments(2, 5), others=norm_arguments(3, 18))


@for_dtypes(torch.float32, torch.bfloat16)
def test_training_updates_the_running_statistics(dtype):
    def f(x, mean, variance):
        return F.batch_norm(x, mean, variance, training=True, momentum=0.3)

    check(f, sample(4, 3, 5, dtype=dtype), sample(3, dtype=dtype), sample(3, dtype=dtype).abs())
