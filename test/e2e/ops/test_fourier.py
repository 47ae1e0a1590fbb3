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


@pytest.mark.parametrize("length", [1, 2, 2 * 7 * 11, 13 * 9, 400, 34, 3 * 4096])
def test_fixed_lengths_with_any_number_of_rows(length):
    def f(x):
        half = torch.fft.rfft(x)
        return half, torch.fft.irfft(half * (1 + 2j), length)

    shapes = ({1: Dim("rows", min=1)},)
    others = [(torch.randn(2, rows, length),) for rows in (1, 16)]
    check(f, torch.randn(2, 19, length), dynamic_shapes=shapes, also=others)


@pytest.mark.every_target
def test_a_spectrogram_keeps_its_frames_apart():
    def f(x):
        return torch.stft(x, 64, 16, window=torch.hann_window(64), return_complex=True)

    x = torch.randn(2, 700)
    x[0, 300:] *= 1e-6
    x[1, :300] *= 1e3
    check(f, x)


def test_many_rows_of_any_length():
    others = [(torch.randn(9, n),) for n in (2, 8, 97, 2 * 11 * 13, 3 * 5 * 7 * 64, 81)]
    shapes = ({1: Dim("length", min=2)},)
    check(lambda x: torch.fft.fft(x), torch.randn(9, 6), dynamic_shapes=shapes, also=others)


def test_one_long_row():
    check(lambda z: torch.fft.ifft(z), torch.randn(6000, dtype=torch.complex64))
