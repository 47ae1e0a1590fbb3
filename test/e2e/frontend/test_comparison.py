"""The rule that compares results with eager's finds what is wrong, and passes what is as good."""

import pytest
import torch

from tallow.testing import difference

ONES, NAN = torch.ones(3), torch.full((3,), torch.nan)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (ONES + 1e-4, ONES),
        (ONES.bfloat16() * 1.03, ONES.bfloat16()),
        (ONES.double(), ONES),
        (ONES[:1], ONES),
        ([ONES], (ONES,)),
        (NAN, ONES),
        (ONES, NAN),
        (ONES * 3e38, ONES / 0),
        (ONES.long() + 2**60, ONES.long() + 2**60 + 1),
        (1, True),
    ],
)
def test_the_comparison_finds_a_difference(actual, expected):
    assert difference(expected, expected) is None
    assert difference(actual, expected, lambda: expected) is not None


def test_a_result_nearer_to_float64_than_eagers_is_right():
    truth = torch.tensor([640.0, 1], dtype=torch.float64)
    stuck, worse = torch.tensor([[256.0, 1], [128.0, 1]], dtype=torch.bfloat16)
    assert difference(truth.bfloat16(), stuck, lambda: truth) is None
    assert difference(worse, stuck, lambda: truth) is not None


DTYPES = torch.float32, torch.float16, torch.bfloat16


def rounded_product(x, y, dtype, order):
    """A matrix product with a rounding after each term."""
    total = torch.zeros(len(x), y.shape[1], dtype=dtype)
    for k in order:
        total += (x[:, k, None] * y[k]).to(dtype)
    return total


def noisy_results(dtype):
    """Two equally good results, and the truth. Rows differ in scale, and some are zero."""
    x = torch.randn(96, 32).double() * torch.logspace(0, 3, 96)[:, None]
    x[::3] = 0
    y = torch.randn(32, 80).double()
    orders = range(32), reversed(range(32))
    return *(rounded_product(x, y, dtype, order) for order in orders), x @ y


@pytest.mark.parametrize("dtype", DTYPES)
def test_another_order_of_sums_is_right(dtype):
    for _ in range(8):
        actual, eager, truth = noisy_results(dtype)
        assert difference(actual, eager) is not None
        if dtype is not torch.float32:
            actual = truth.to(dtype)  # as it is from sums in float32
        assert difference(actual, eager, lambda: truth) is None  # noqa: B023


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("shape", [(3,), (40,), (5000,), (60, 70), (4, 9, 30)])
@pytest.mark.parametrize("size", [0, 0.003, 1, 300])
def test_one_wrong_element_is_found_beside_eagers_outlier(dtype, shape, size):
    truth = torch.randn(shape, dtype=torch.float64)
    truth.view(-1)[1] = size
    actual, eager = truth.to(dtype), truth.to(dtype)
    eager.view(-1)[0] += 500
    assert difference(actual, eager, lambda: truth) is None
    relative, absolute = (1e-5, 3e-5) if dtype is torch.float32 else (0.06, 1e-4)
    actual.view(-1)[1] += size * relative + absolute
    assert "in 1 of" in difference(actual, eager, lambda: truth)


@pytest.mark.parametrize("dtype", DTYPES)
def test_one_wrong_element_is_found_among_noisy_ones(dtype):
    _, eager, truth = noisy_results(dtype)
    eager[94, :9] *= 2
    for row in (0, 1, 50, 94):
        actual = truth.to(dtype)
        scale = truth[row].std().clamp(min=truth.abs().mean() / 10)
        actual[row, 20] += scale * max(1e-4, 40 * torch.finfo(dtype).eps)
        assert f"at [{row}, 20]" in difference(actual, eager, lambda: truth)


def test_eagers_infinity_excuses_no_value_but_the_right_one():
    truth, eager = torch.tensor([3.0, 1], dtype=torch.float64), torch.tensor([torch.inf, 1])
    assert difference(truth.float(), eager, lambda: truth) is None
    assert difference(torch.tensor([4.0, 1]), eager, lambda: truth) is not None
