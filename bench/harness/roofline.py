"""The roofline model: a workload's FLOPs and bytes, and the machine's peak rate of each."""

import ctypes
import platform
import subprocess
from collections.abc import Sequence
from ctypes import c_int, c_int64, c_void_p
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree
from torch.utils import flop_counter
from torch.utils._python_dispatch import TorchDispatchMode

from bench.harness.measure import timed
from bench.harness.results import Work

aten = torch.ops.aten

_STREAMED_BYTES = 2**30  # far more than any cache
_GATHERS = aten.embedding, aten.index_select, aten.index, aten.gather


class _WeightReads(TorchDispatchMode):
    """The most bytes that any op reads of each weight, by the address of its storage."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        weights = *model.parameters(), *model.buffers()
        self.bytes = {weight.untyped_storage().data_ptr(): 0 for weight in weights}

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **kwargs or {})
        for x in pytree.tree_leaves(() if op.is_view else (args, kwargs)):
            if (
                isinstance(x, torch.Tensor)
                and (key := x.untyped_storage().data_ptr()) in self.bytes
            ):
                read = result.nbytes if op.overloadpacket in _GATHERS else x.nbytes
                self.bytes[key] = max(self.bytes[key], min(read, x.untyped_storage().nbytes()))
        return result


def _attention_flops(query: Any, key: Any, value: Any, *_: Any, **__: Any) -> int:
    return int(flop_counter.sdpa_flop_count(query, key, value))


def count_work(model: torch.nn.Module, inputs: Sequence[Any]) -> tuple[torch.Tensor, Work]:
    """Calls the model once. Its FLOPs are those of matmuls, convolutions and attention."""
    formulas = {aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops}
    counter = flop_counter.FlopCounterMode(display=False, custom_mapping=formulas)
    with torch.no_grad(), counter, _WeightReads(model) as reads:
        result = model(*inputs)
    return result, Work(counter.get_total_flops(), sum(reads.bytes.values()))


class Meters:
    """The loops of roofline.c, built for this CPU in `folder`."""

    def __init__(self, folder: Path, threads: int) -> None:
        source, path = Path(__file__).with_suffix(".c"), folder / "roofline.so"
        flags = "-O2 -march=native -ffp-contract=fast -pthread -shared -fPIC".split()
        flags += ["-mprefer-vector-width=512"] * (platform.machine() == "x86_64")
        subprocess.run(["clang-22", *flags, source, "-o", path], check=True)
        self._library = ctypes.CDLL(str(path))
        self._library.saturate_fma.restype = self._library.saturate_memory.restype = c_int64
        self._library.saturate_memory.argtypes = c_int, c_void_p, c_int64
        self._data = np.ones(_STREAMED_BYTES // 4, np.float32)
        self._threads = threads

    def flops_per_second(self) -> float:
        flops, seconds = timed(lambda: int(self._library.saturate_fma(self._threads)))
        return flops / seconds

    def bytes_per_second(self) -> float:
        arguments = self._threads, self._data.ctypes.data, self._data.nbytes
        read, seconds = timed(lambda: int(self._library.saturate_memory(*arguments)))
        return read / seconds
