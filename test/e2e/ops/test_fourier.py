"""Fast Fourier transforms."""

import pytest
import torch
from torch.export import Dim

from harness import check


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_every_kind_and_scaling(dtype):
    def f(x):
        z = torch.complex(x, x.flip(0))
        return (
            torch.fft.fft(x, dim=0),
            torch.fft.rfftn(x, dim=(2, 1), norm="ortho"),
            torch.fft.ifft2(z),
            torch.fft.irfft(z, 9, norm="forward"),
            torch.fft.irfft2(z),
        )

    check(f, torch.randn(3, 12, 7, dtype=dtype))


def test_a_length_with_a_large_prime_factor():
    check(lambda z: (torch.fft.fft(z), torch.fft.ifft(z)), torch.randn(2, 2 * 1009).cdouble())


def test_any_length():
    others = [(torch.randn(2, n).double(),) for n in (2, 3, 8, 49, 97, 360, 4096)]
    shapes = ({1: Dim("length", min=2)},)
    check(
        lambda x: torch.fft.fft(x), torch.randn(2, 6).double(), dynamic_shapes=shapes, also=others
    )
