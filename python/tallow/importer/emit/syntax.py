"""How types, numbers and names are spelled in the torch dialect."""

import math
import re
import struct
from typing import Any

import sympy
import torch

from tallow._bindings import abi
from tallow._call import sparse
from tallow.errors import CompileError
from tallow.importer.analysis.sizes import python_type, static_shape

INT, FLOAT, BOOL, NONE = "!torch.int", "!torch.float", "!torch.bool", "!torch.none"

# The element type, and PyTorch's ScalarType code.
_DTYPES = {
    torch.uint8: ("ui8", 0),
    torch.int8: ("si8", 1),
    torch.int16: ("si16", 2),
    torch.int32: ("si32", 3),
    torch.int64: ("si64", 4),
    torch.float16: ("f16", 5),
    torch.float32: ("f32", 6),
    torch.float64: ("f64", 7),
    torch.complex32: ("complex<f16>", 8),
    torch.complex64: ("complex<f32>", 9),
    torch.complex128: ("complex<f64>", 10),
    torch.bool: ("i1", 11),
    torch.qint8: ("!torch.qint8", 12),
    torch.quint8: ("!torch.quint8", 13),
    torch.qint32: ("!torch.qint32", 14),
    torch.bfloat16: ("bf16", 15),
    torch.float8_e5m2: ("f8E5M2", 23),
    torch.float8_e4m3fn: ("f8E4M3FN", 24),
    torch.float8_e5m2fnuz: ("f8E5M2FNUZ", 25),
    torch.float8_e4m3fnuz: ("f8E4M3FNUZ", 26),
    torch.uint16: ("ui16", 27),
    torch.uint32: ("ui32", 28),
    torch.uint64: ("ui64", 29),
    torch.float8_e8m0fnu: ("f8E8M0FNU", 44),
}

# The enumerations that travel as integers.
CODES: dict[Any, int] = {
    **{dtype: code for dtype, (_, code) in _DTYPES.items()},
    # No tensor has these dtypes. They give torchao's ops a range of codes.
    **{getattr(torch, f"uint{bits}"): 29 + bits for bits in range(1, 8)},
    **{getattr(torch, f"int{bits}"): 36 + bits for bits in range(1, 8)},
    torch.strided: 0,
    torch.sparse_coo: 1,
    torch.sparse_csr: 2,
    torch.sparse_csc: 4,
    torch.sparse_bsr: 5,
    torch.sparse_bsc: 6,
    torch.contiguous_format: 0,
    torch.preserve_format: 1,
    torch.channels_last: 2,
    torch.channels_last_3d: 3,
}

_SCALAR_TYPES = {bool: BOOL, int: INT, float: FLOAT, type(None): NONE}


def quote(text: str) -> str:
    """A string literal that holds any text."""
    data = text.encode(errors="surrogateescape")
    spelled = (chr(c) if 32 <= c < 127 and c not in b'"\\' else f"\\{c:02X}" for c in data)
    return f'"{"".join(spelled)}"'


def float_literal(value: float) -> str:
    if math.isfinite(value):
        return f"{value:.17e}"
    return f"0x{struct.pack('>d', value).hex().upper()}"


def affine(polynomial: sympy.Expr) -> str:
    """An affine map has products of symbols, but no powers."""
    return re.sub(
        r"(\w+)\*\*(\d+)", lambda x: "*".join([x[1]] * int(x[2])), str(polynomial.expand())
    )


def _element_type(tensor: torch.Tensor) -> str:
    if tensor.layout not in (torch.strided, *sparse.LAYOUTS) or tensor.is_nested:
        raise CompileError(f"tensors of layout {tensor.layout} are not supported")
    if tensor.dtype not in _DTYPES or tensor.is_quantized:
        raise CompileError(f"tensors of dtype {tensor.dtype} are not supported")
    return _DTYPES[tensor.dtype][0]


def _encoding(tensor: torch.Tensor) -> str:
    """As lib/Support/SparseEncoding.c spells it. A call's COO tensor may be uncoalesced."""
    bits = 8 * next(iter(sparse.parts_of(tensor).values())).element_size()
    blocks = dict(zip(("d0", "d1"), sparse.block_of(tensor), strict=True))
    outer = [f"{dim} floordiv {size}" if size > 1 else dim for dim, size in blocks.items()]
    first, second = reversed(outer) if tensor.layout in sparse.BY_COLUMNS else outer
    levels = [f"{first} : dense", f"{second} : compressed"]
    if tensor.layout is torch.sparse_coo:
        loose = "nonunique, nonordered"
        levels = [f"d0 : compressed({loose})", f"d1 : singleton({loose}, soa)"]
    levels += [f"{dim} mod {size} : dense" for dim, size in blocks.items() if size > 1]
    widths = f"posWidth = {bits}, crdWidth = {bits}"
    return f"#sparse_tensor.encoding<{{map = (d0, d1) -> ({', '.join(levels)}), {widths}}}>"


def type_of(value: Any, quantized: torch.dtype | None = None) -> str:
    """The type of a traced value, which may stand for a tensor of the dtype `quantized`."""
    if isinstance(value, torch.Tensor):
        element = _DTYPES[quantized][0] if quantized else _element_type(value)
        sizes = ",".join("?" if size == abi.DYNAMIC else str(size) for size in static_shape(value))
        encoding = f",{_encoding(value)}" if sparse.is_sparse(value) else ""
        return f"!torch.vtensor<[{sizes}],{element}{encoding}>"
    if python_type(value) not in _SCALAR_TYPES:
        raise CompileError(f"values of type {type(value).__name__} are not supported")
    return _SCALAR_TYPES[python_type(value)]


def builtin_type(tensor: torch.Tensor) -> str:
    return f"tensor<{''.join(f'{size}x' for size in tensor.shape)}{_element_type(tensor)}>"


def dense_elements(tensor: torch.Tensor) -> str:
    """The attribute that holds a tensor of at most one element."""
    if tensor.numel() == 0:
        return "dense<>"
    if tensor.dtype is torch.bool:
        return f"dense<{str(tensor.item()).lower()}>"
    data = bytes(abi.dense(tensor).reshape(())[None].clone().view(torch.uint8).tolist())
    return f'dense<"0x{data.hex().upper()}">'
