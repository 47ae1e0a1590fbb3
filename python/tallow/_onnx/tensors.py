"""Converts between ONNX's dtypes and tensors, and PyTorch's."""

from typing import Any

import numpy as np
import torch
from onnx import TensorProto, helper, numpy_helper

from tallow._call.conversions import as_tensor, numpy_lacks
from tallow._onnx.trace.values import Value, constant
from tallow.errors import CompileError, ModuleError

DTYPES = {
    TensorProto.BOOL: torch.bool,
    TensorProto.INT8: torch.int8,
    TensorProto.INT16: torch.int16,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.UINT8: torch.uint8,
    TensorProto.UINT16: torch.uint16,
    TensorProto.UINT32: torch.uint32,
    TensorProto.UINT64: torch.uint64,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.BFLOAT16: torch.bfloat16,
    TensorProto.FLOAT: torch.float32,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.COMPLEX64: torch.complex64,
    TensorProto.COMPLEX128: torch.complex128,
    TensorProto.FLOAT8E4M3FN: torch.float8_e4m3fn,
    TensorProto.FLOAT8E4M3FNUZ: torch.float8_e4m3fnuz,
    TensorProto.FLOAT8E5M2: torch.float8_e5m2,
    TensorProto.FLOAT8E5M2FNUZ: torch.float8_e5m2fnuz,
    TensorProto.FLOAT8E8M0: torch.float8_e8m0fnu,
}
CODES = {dtype: code for code, dtype in DTYPES.items()}
# Within a model these are held in bytes.
NARROW_RANGES = {
    TensorProto.INT4: (-8, 7),
    TensorProto.UINT4: (0, 15),
    TensorProto.INT2: (-2, 1),
    TensorProto.UINT2: (0, 3),
}


def dtype_of(code: int) -> torch.dtype:
    if code not in DTYPES:
        name = TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
        raise CompileError(f"tensors of the type {name} are not supported")
    return DTYPES[code]


def holder_of(code_range: tuple[int, int]) -> torch.dtype:
    return torch.int8 if code_range[0] < 0 else torch.uint8


def to_array(tensor: torch.Tensor) -> Any:
    if not numpy_lacks(tensor.dtype):
        return tensor.numpy(force=True)
    bits = tensor.view(torch.int8 if tensor.dtype.itemsize == 1 else torch.int16)
    return bits.numpy(force=True).view(helper.tensor_dtype_to_np_dtype(CODES[tensor.dtype]))


def read_tensor(proto: Any) -> Value:
    """Its external data must have been loaded."""
    code_range = NARROW_RANGES.get(proto.data_type)
    dtype = holder_of(code_range) if code_range else dtype_of(proto.data_type)
    try:
        if min(proto.dims, default=0) < 0:
            raise ValueError(f"it has the shape {list(proto.dims)}")
        array = numpy_helper.to_array(proto)
    except (ValueError, TypeError, IndexError) as error:
        raise ModuleError(f"the model's tensor {proto.name!r} is damaged: {error}") from error
    if code_range:
        array = array.astype(helper.tensor_dtype_to_np_dtype(CODES[dtype]))
    value = constant(as_tensor(array), name=proto.name or "constant")
    value.code_range = code_range
    return value


def read_sparse_tensor(proto: Any) -> Value:
    """Gives a dense one. Its indices are either flat positions or rows of coordinates."""
    values, indices = read_tensor(proto.values).data, numpy_helper.to_array(proto.indices)
    assert values is not None
    flat = indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), proto.dims)
    dense = values.new_zeros(list(proto.dims))
    dense.view(-1)[torch.tensor(flat)] = values
    return constant(dense, name=proto.values.name)
