"""Matrix products and determinants."""

import collections
import string
from typing import Any

import torch

from tallow._onnx.ops.elementwise import activation
from tallow._onnx.ops.table import MICROSOFT, op
from tallow._onnx.ops.unsigned import in_int64
from tallow._onnx.trace.values import Value, call
from tallow.importer.analysis.nodes import aten

op("MatMul")(in_int64(lambda x, y: x @ y))


def _transposed_if(is_transposed: int, x: Value) -> Value:
    return x.movedim(-1, -2) if is_transposed and x.rank > 1 else x


def _scaled(x: Value, factor: float) -> Value:
    if factor == 1:
        return x
    return x * factor if x.dtype.is_floating_point else (x.to(torch.float64) * factor).to(x.dtype)


@op("Gemm")
def gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = _scaled(_transposed_if(transA, a) @ _transposed_if(transB, b), alpha)
    return y + _scaled(c, beta) if c and beta else y


@op("FusedGemm", domain=MICROSOFT)
def fused_gemm(*inputs: Any, **attributes: Any) -> Value:
    given = {name: attributes.pop(f"activation_{name}", None) for name in ("alpha", "beta")}
    parameters = {name: [] if x is None else [x] for name, x in given.items()}
    return activation(attributes.pop("activation"), **parameters)(gemm(*inputs, **attributes))


@op("FusedMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    a, b = a.movedim(0, -2) if transBatchA else a, b.movedim(0, -2) if transBatchB else b
    return gemm(a, b, alpha=alpha, transA=transA, transB=transB)


@op("Einsum")
def einsum(*inputs: Value, equation: str) -> Value:
    """Spells out the result, and the dims that an ellipsis stands for."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    if not arrow:
        counts = collections.Counter(filter(str.isalpha, left))
        result = "..." + "".join(sorted(letter for letter, count in counts.items() if count == 1))
    terms = left.split(",")
    hidden = [x.rank - len(term.replace("...", "")) for x, term in zip(inputs, terms, strict=True)]
    spare = "".join(x for x in string.ascii_letters if x not in equation)[: max(hidden)]
    terms = [x.replace("...", spare[len(spare) - n :]) for x, n in zip(terms, hidden, strict=True)]
    return call(aten.einsum, f"{','.join(terms)}->{result.replace('...', spare)}", inputs)


@op("Det")
def det(x: Value) -> Value:
    return call(aten._linalg_det, x.widened()).to(x.dtype)
