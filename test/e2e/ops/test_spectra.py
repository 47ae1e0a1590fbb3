"""QR, singular values, eigenvalues, the pseudoinverse and the matrix exponential."""

import pytest
import torch
from torch import linalg

import tallow
from harness import check
from lowerings import check_cases


def test_qr():
    def f(x):
        packed, tau = x.geqrf()
        return (
            [tuple(linalg.qr(y, mode)) for y in (x, x.mT) for mode in ("reduced", "complete")],
            linalg.qr(x.triu(), "r").R,
            linalg.householder_product(packed, tau),
            packed.ormqr(tau, x, transpose=True),
            packed.ormqr(tau, x.mT, left=False),
        )

    check(f, torch.randn(2, 5, 3).double())


def test_spectra():
    cases = {
        "svdvals": linalg.svdvals,
        "tiny": lambda x: linalg.svdvals(x.mT * 1e-200) * 1e200,
        "eigvalsh": lambda x: linalg.eigvalsh(x[:, :3, :3], "U"),
        "pinv": linalg.pinv,
        "singular": lambda x: linalg.pinv(x[:, :, :2] @ x[:, :2], rtol=1e-9),
        "hermitian": lambda x: linalg.pinv(x[:, :3, :3], hermitian=True),
        "exp": lambda x: linalg.matrix_exp(x[:, :3, :3] * 3),
    }
    check_cases(cases, torch.randn(2, 6, 4).double(), others=(torch.randn(3, 9, 5).double(),))


def test_vectors_are_refused():
    with pytest.raises(tallow.CompileError, match="not the vectors"):
        tallow.compile(lambda x: linalg.svd(x).U, (torch.eye(3),))


@pytest.mark.every_target
def test_sweeps_that_are_too_long_for_one_gpu_thread():
    check(torch.linalg.svdvals, torch.randn(2, 40, 40))
