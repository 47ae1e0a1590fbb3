"""Factorisations, determinants, inverses and linear systems."""

import pytest
import torch
from torch import linalg

import tallow
from harness import check
from lowerings import check_cases, for_dtypes, sample


def definite(a):
    return a @ a.mT + torch.eye(a.shape[-1], dtype=a.dtype)


CASES = {
    "lu_factor": lambda a, x: (*linalg.lu_factor(a), *linalg.lu_factor_ex(x)),
    "lu": lambda a, x: (*linalg.lu(x), *linalg.lu(x.mT)),
    "lu_unpack": lambda a, x: torch.lu_unpack(*linalg.lu_factor(a)),
    "lu_solve": lambda a, x: linalg.lu_solve(*linalg.lu_factor(a), x, adjoint=True),
    "det": lambda a, x: (linalg.det(a), *linalg.slogdet(a)),
    "inv": lambda a, x: linalg.inv(a),
    "solve": lambda a, x: (linalg.solve(a, x), linalg.solve(a, x[:, 0])),
    "solve_right": lambda a, x: linalg.solve(a, x.mT, left=False),
    "upper": lambda a, x: linalg.solve_triangular(a, x, upper=True),
    "unit": lambda a, x: linalg.solve_triangular(
        a, x.mT, upper=False, left=False, unitriangular=True
    ),
    "cholesky": lambda a, x: linalg.cholesky(definite(a), upper=True),
    "cholesky_solve": lambda a, x: torch.cholesky_solve(x, linalg.cholesky(definite(a))),
    "ldl": lambda a, x: (*linalg.ldl_factor(a), linalg.ldl_solve(*linalg.ldl_factor(a), x)),
    "cholesky_inverse": lambda a, x: torch.cholesky_inverse(linalg.cholesky(definite(a))),
}


def operands(batch, size, dtype=torch.float64):
    return sample(batch, size, size, dtype=dtype), sample(size, 3, dtype=dtype)


@for_dtypes(torch.float32, torch.float64)
def test_static(dtype):
    check_cases(CASES, *operands(2, 5, dtype))


def test_dynamic():
    check_cases(CASES, *operands(2, 5), others=operands(4, 19))


def several_panels(a, x):
    spoiled = definite(a) + torch.full_like(a, torch.nan).triu(1)
    factors = *linalg.lu_factor(x), *linalg.lu_factor(x.mT), *linalg.qr(x), *torch.geqrf(x.mT)
    return linalg.solve(a, x), linalg.cholesky(spoiled), *factors


def test_matrices_of_several_panels(each_target):
    a, x = sample(2, 37, 37, dtype=torch.float64), sample(37, 20, dtype=torch.float64)
    check(several_panels, a, x)


def test_a_failure_in_a_later_panel_is_reported_as_in_eager():
    a = definite(sample(40, 40, dtype=torch.float64))
    a[:, 34] = a[34] = 0
    check(lambda a: (linalg.lu_factor_ex(a).info, linalg.cholesky_ex(a).info, linalg.det(a)), a)


def test_empty():
    check_cases(CASES, *operands(2, 0))


def test_a_singular_matrix_is_reported_as_in_eager(each_target):
    a = torch.tensor([[[1.0, 2], [2, 4]], [[2, 1], [1, 2]], [[0, 0], [0, 1]]])
    check(lambda a: (linalg.det(a), *linalg.lu_factor_ex(a), linalg.cholesky_ex(a).info), a)
    for function, message in ((linalg.inv, "singular"), (linalg.cholesky, "positive definite")):
        with pytest.raises(tallow.ExecutionError, match=message):
            tallow.compile(function, (a,))(a)


def test_ldl_takes_lapacks_pivots(each_target):
    def program(a, x):
        factors, pivots, info = linalg.ldl_factor_ex(a)
        return factors, pivots, info, linalg.ldl_solve(factors[:2], pivots[:2], x)

    a = sample(4, 12, 12, dtype=torch.float64)
    a[1].fill_diagonal_(0)
    a[2, 3] = a[2, :, 3] = a[3] = 0
    assert (linalg.ldl_factor_ex(a).pivots[:2] < 0).any(1).all()
    check(program, a, sample(2, 12, 2, dtype=torch.float64))


def test_a_pivot_out_of_range_is_an_error(each_target):
    args = torch.eye(2), torch.tensor([1, 3], dtype=torch.int32), torch.ones(2, 1)
    for solve in linalg.lu_solve, linalg.ldl_solve:
        with pytest.raises(tallow.ExecutionError, match="out of"):
            tallow.compile(solve, args)(*args)
