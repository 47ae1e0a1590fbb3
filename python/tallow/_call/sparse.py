"""A sparse matrix as the dense tensors that hold it, which are what compiled code takes."""

from dataclasses import dataclass
from typing import Any

import torch

from tallow._bindings import abi
from tallow._torch import coo_indices, coo_values
from tallow.errors import ArgumentError, CompileError

BY_COLUMNS = (torch.sparse_csc, torch.sparse_bsc)
_BLOCKED = (torch.sparse_bsr, torch.sparse_bsc)
LAYOUTS = (torch.sparse_coo, torch.sparse_csr, torch.sparse_bsr, *BY_COLUMNS)


def is_sparse(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout in LAYOUTS


def _is_matrix(tensor: torch.Tensor) -> bool:
    return tensor.dim() == tensor.sparse_dim() == 2


def parts_of(tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """The indices and then the values, by PyTorch's names for them."""
    if not _is_matrix(tensor):
        raise CompileError(
            f"a sparse tensor must be a matrix with no batch or dense dims, but this one has shape "
            f"{list(tensor.shape)} and {tensor.sparse_dim()} sparse dim(s)"
        )
    tensor = tensor.detach() if tensor.requires_grad else tensor
    if tensor.layout is torch.sparse_coo:
        return {"indices": coo_indices(tensor), "values": coo_values(tensor)}
    by_columns = tensor.layout in BY_COLUMNS
    names = ("ccol_indices", "row_indices") if by_columns else ("crow_indices", "col_indices")
    return {name: getattr(tensor, name)() for name in (*names, "values")}


def block_of(tensor: torch.Tensor) -> tuple[int, ...]:
    return tuple(tensor.values().shape[1:]) if tensor.layout in _BLOCKED else (1, 1)


@dataclass
class SparseInput:
    """A sparse argument. Its number of values may differ from call to call."""

    name: str
    dtype: torch.dtype
    shape: tuple[int, ...]
    layout: torch.layout
    block: tuple[int, ...]
    index_dtype: torch.dtype

    def split(self, value: Any) -> list[Any]:
        """Checks an argument, and gives its parts and then its dynamic sizes."""
        if not (
            is_sparse(value)
            and (value.layout, value.dtype) == (self.layout, self.dtype)
            and _is_matrix(value)
            and block_of(value) == self.block
            and all(x in (y, abi.DYNAMIC) for x, y in zip(self.shape, value.shape, strict=True))
        ):
            raise ArgumentError(
                f"argument '{self.name}' is {_describe(value)}, but "
                f"{_spell(self.layout, self.dtype, self.shape, self.block)} was expected"
            )
        *indices, values = parts_of(value).values()
        sizes = [y for x, y in zip(self.shape, value.shape, strict=True) if x == abi.DYNAMIC]
        values = values.flatten() if self.block == (1, 1) else values
        return [*map(self._as_index, indices), values, *sizes]

    def _as_index(self, indices: torch.Tensor) -> torch.Tensor:
        if (indices.dtype, self.index_dtype) == (torch.int64, torch.int32):
            # An index that is out of range must not wrap into it.
            indices = indices.clamp(-1, torch.iinfo(torch.int32).max)
        return indices.to(self.index_dtype)


def _spell(layout: torch.layout, dtype: torch.dtype, shape: Any, block: Any) -> str:
    sizes = ", ".join("?" if size == abi.DYNAMIC else str(size) for size in shape)
    blocks = f" in blocks of {list(block)}" if layout in _BLOCKED else ""
    return f"a tensor of layout {layout}, dtype {dtype} and shape [{sizes}]{blocks}"


def _describe(value: Any) -> str:
    if not isinstance(value, torch.Tensor):
        return type(value).__name__
    if is_sparse(value) and not _is_matrix(value):
        return "a sparse tensor with batch or dense dims"
    return _spell(value.layout, value.dtype, value.shape, block_of(value))
