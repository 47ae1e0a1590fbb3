"""`view(dtype)` keeps every byte, between dtypes of any widths."""

import pytest
import torch
from torch.export import Dim

import tallow
from harness import check

DTYPES = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float16]
DTYPES += [torch.bfloat16, torch.float32, torch.float64, torch.complex64, torch.complex128]


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def assert_same_bytes(actual, expected):
    for x, y in zip(actual, expected, strict=True):
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        assert torch.equal(x.view(torch.uint8), y.view(torch.uint8)), x.dtype


def test_every_pair_of_dtypes(each_target):
    def f(tensors):
        return [x.view(dtype) for x in tensors for dtype in DTYPES]

    tensors = [random_bytes(50, 48).view(dtype) for dtype in DTYPES]
    assert_same_bytes(tallow.compile(f, (tensors,))(tensors), f(tensors))


@pytest.mark.every_target
def test_to_and_from_bytes_with_dynamic_sizes(each_target):
    def f(raw, tensors):
        return [raw.view(x.dtype) for x in tensors] + [x.view(torch.int16) for x in tensors]

    def arguments(*shape):
        dtypes = torch.int8, torch.float16, torch.float32, torch.int64, torch.complex128
        return random_bytes(*shape), [random_bytes(*shape).view(dtype) for dtype in dtypes]

    sizes = {0: Dim.AUTO, 1: Dim.AUTO}
    compiled = tallow.compile(f, arguments(3, 64), dynamic_shapes=(sizes, [sizes] * 5))
    for args in (arguments(3, 64), arguments(40, 176)):
        assert_same_bytes(compiled(*args), f(*args))
    with pytest.raises(tallow.Error):
        compiled(random_bytes(3, 67), arguments(3, 64)[1])


@pytest.mark.every_target
def test_bools_scalars_and_arithmetic_between_views():
    def f(mask, words, number):
        packed = mask.view(torch.int32)
        nibbles = (words.view(torch.uint8) >> 4).view(torch.int16)
        there_and_back = words.view(torch.bool).view(torch.int64)
        scalars = number.view(torch.float64), number.view(torch.int64).clone().view(torch.complex64)
        empty = words[:0].view(torch.int8), words[:, :0].view(torch.float64)
        flags = (packed & 0x01000100).view(torch.bool), mask.view(torch.int8)
        return packed, nibbles, there_and_back, scalars, empty, flags

    words = torch.arange(12, dtype=torch.int32).view(3, 4) * 123456789
    check(f, torch.rand(3, 8) < 0.5, words, torch.tensor(1.5 + 2j), exact=True)


def test_writes_through_a_view_of_another_width():
    def f(x, y):
        x.view(torch.uint8)[:, 3::4] &= 0x7F
        copy = y + 1
        copy.view(torch.int64)[0] += 1 << 33
        return copy, copy.view(torch.int16).sum()

    check(f, torch.randn(3, 5), torch.arange(12, dtype=torch.int32).view(3, 4), exact=True)


@pytest.mark.every_target
def test_moves_keep_the_bytes_that_no_number_has():
    def f(raw, order):
        halves = raw.view(torch.float16)
        joined = torch.cat([halves[:, 5:], halves.flip(0)], 1).index_select(0, order)
        padded = torch.nn.functional.pad(joined.t(), (1, 2), value=1.5).contiguous()
        chosen = torch.where(order[:, None] > 9, halves, halves.roll(1, 0))
        copy = raw + 1
        copy.view(torch.bool)[3, 1::2] = True
        copy.view(torch.float16)[4:, 2] = 7
        return padded.view(torch.uint8), chosen.view(torch.int32), copy

    check(f, random_bytes(64, 128), torch.randperm(64))
