"""Matmuls at BERT's sizes with 90% zeros, against PyTorch and SciPy; pruned BERT against dense."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import scipy.sparse
import torch
from torch.nn.functional import linear

import tallow
from bench import workloads
from bench.harness.measure import time_calls, verify

_SPARSITY = 0.9
_TOKENS = 128
_BLOCKS = {"csr": (1, 1), "bsr16x1": (16, 1), "bsr4x4": (4, 4)}
_SHAPES = {"768x768": (768, 768), "3072x768": (3072, 768), "768x3072": (768, 3072)}

NAMES = [f"{layout}_{case}" for case in (*_SHAPES, "bert") for layout in _BLOCKS]
COLUMNS = ["  best peer", "peer ms", "tallow ms", "speed-up", "as argument", "as linear"]


def prune(weight: torch.Tensor, block: tuple[int, int]) -> torch.Tensor:
    """The weight without its smallest blocks."""
    blocks = weight.unflatten(1, (-1, block[1])).unflatten(0, (-1, block[0]))
    sizes = blocks.abs().sum((1, 3), keepdim=True)
    least = sizes.flatten().kthvalue(round(_SPARSITY * sizes.numel())).values
    return torch.where(sizes > least, blocks, 0).reshape(weight.shape)


def _compress(weight: torch.Tensor, block: tuple[int, int]) -> torch.Tensor:
    """With int32 indices, which PyTorch's kernels would otherwise convert in every call."""
    matrix = weight.to_sparse_csr() if block == (1, 1) else weight.to_sparse_bsr(block)
    indices = matrix.crow_indices().int(), matrix.col_indices().int()
    return torch.sparse_compressed_tensor(
        *indices, matrix.values(), matrix.shape, layout=matrix.layout, check_invariants=True
    )


def matmul_calls(layout: str, shape: str) -> tuple[dict[str, Callable[[], Any]], ...]:
    """The peers' ways to one matmul, and then Tallow's. PyTorch takes only square blocks."""
    block = _BLOCKS[layout]
    weight = prune(torch.randn(_SHAPES[shape]), block)
    x = torch.randn(weight.shape[1], _TOKENS)
    rows, array = x.T.contiguous(), x.numpy()
    peers: dict[str, Callable[[], Any]] = {}
    for name, size in {"csr": (1, 1), layout[:3]: block}.items():
        compressed = scipy.sparse.csr_array(weight.numpy())
        theirs = compressed if size == (1, 1) else compressed.tobsr(size)
        peers[f"scipy {name}"] = functools.partial(theirs.dot, array)
        if size[0] == size[1]:
            with torch.inference_mode():  # Timing is in this mode, which transposes no other.
                matrix = _compress(weight, size)
            peers[f"torch {name}"] = functools.partial(torch.mm, matrix, x)
            peers[f"torch {name}.T"] = functools.partial(linear, rows, matrix)

    matrix = _compress(weight, block)
    as_weight = tallow.compile(lambda x: matrix @ x, (x,))
    as_argument = functools.partial(tallow.compile(torch.mm, (matrix, x)), matrix)
    as_linear = tallow.compile(lambda rows: linear(rows, matrix), (rows,))
    for compiled in (as_weight, as_argument, lambda x: as_linear(x.T).T):
        verify(compiled, lambda x: weight.to(x.dtype).to_sparse_csr() @ x, (x,))
    return peers, {
        "weight": functools.partial(as_weight, x),
        "argument": functools.partial(as_argument, x),
        "linear": functools.partial(as_linear, rows),
    }


def bert_calls(layout: str) -> tuple[dict[str, Callable[[], Any]], ...]:
    """Every linear layer is pruned, and `sparsify` finds the blocks by itself."""
    model, inputs = workloads.bert_base()
    for module in model.modules():
        if isinstance(module, torch.nn.Linear):
            module.weight.copy_(prune(module.weight, _BLOCKS[layout]))
    sparse = tallow.compile(model, inputs, sparsify=True)
    verify(sparse, model, inputs)
    dense = tallow.compile(model, inputs)
    return {"tallow dense": lambda: dense(*inputs)}, {"weight": lambda: sparse(*inputs)}


def measure(name: str, rounds: int) -> list[str]:
    warnings.filterwarnings("ignore", "Sparse .* tensor support is in beta")
    torch.manual_seed(0)
    layout, case = name.split("_")
    peers, ours = bert_calls(layout) if case == "bert" else matmul_calls(layout, case)
    times = time_calls([*peers.values(), *ours.values()], (), rounds)
    least, best = min(zip(times, peers, strict=False))
    own = times[len(peers) :]
    return [best, f"{least * 1e3:.3f}", f"{own[0] * 1e3:.3f}", *(f"{least / t:.2f}" for t in own)]
