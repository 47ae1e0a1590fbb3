"""Measures this CPU's limits, with two kernels that reach them: one of FMAs, and one of reads."""

import functools
import time
from typing import NamedTuple

import torch

from tallow._bindings import runtime
from tallow._compile import driver

# The chains are independent, and outnumber the multiplications that can be in flight at once.
_CHAINS, _STEPS, _ELEMENTS = 12, 48, 1 << 20
_ROW = 1 << 12
_LEAST_BYTES, _MOST_BYTES = 1 << 20, 1 << 28
_SECONDS = 0.05


class Roofline(NamedTuple):
    flops_per_second: float
    bytes_per_second: float

    def bound(self, flops: float, bytes_moved: float) -> tuple[str, float]:
        """The limit that applies to this work, and the fewest seconds that it allows."""
        compute, memory = flops / self.flops_per_second, bytes_moved / self.bytes_per_second
        return ("compute", compute) if compute > memory else ("memory", memory)


def measure_roofline(working_set: int) -> Roofline:
    """The bandwidth is that of the cache, or the memory, that can hold so many bytes."""
    multiply, read = _probes()
    rows = min(max(working_set, _LEAST_BYTES), _MOST_BYTES) // (4 * _ROW)
    data = torch.ones(rows, _ROW, dtype=torch.float32, device="cpu")
    flops = 2 * _CHAINS * _STEPS * _ELEMENTS
    return Roofline(
        flops / _least_seconds(multiply, data.new_full((_ELEMENTS,), 0.5)),
        data.nbytes / _least_seconds(read, data),
    )


def _least_seconds(function: runtime.Function, argument: torch.Tensor) -> float:
    times: list[float] = []
    while len(times) < 3 or sum(times) < _SECONDS:
        start = time.perf_counter()
        function([argument])
        times.append(time.perf_counter() - start)
    return min(times)


@functools.cache
def _probes() -> tuple[runtime.Function, runtime.Function]:
    module, _ = driver.load(_source().encode(), {})
    return runtime.Function(module, "multiply"), runtime.Function(module, "read")


def _source() -> str:
    count = _CHAINS * _STEPS
    body = [f"%v{i} = arith.constant {i}.0 : f32" for i in range(_CHAINS)]
    body += [f"%v{i + _CHAINS} = math.fma %v{i}, %x, %x : f32" for i in range(count)]
    terms = [f"%v{count}", *(f"%s{i}" for i in range(1, _CHAINS))]
    body += [f"%s{i} = arith.addf {terms[i - 1]}, %v{count + i} : f32" for i in range(1, _CHAINS)]
    vector, rows = f"tensor<{_ELEMENTS}xf32>", f"tensor<?x{_ROW}xf32>"
    return f"""
    func.func @multiply(%in: {vector}) -> {vector} {{
      %out = linalg.map ins(%in : {vector}) outs(%in : {vector}) (%x: f32, %unused: f32) {{
        {" ".join(body)}
        linalg.yield {terms[-1]} : f32
      }}
      return %out : {vector}
    }}
    func.func @read(%in: {rows}) -> tensor<?xf32> {{
      %first = arith.constant 0 : index
      %zero = arith.constant 0.0 : f32
      %count = tensor.dim %in, %first : {rows}
      %zeros = tensor.splat %zero[%count] : tensor<?xf32>
      %sums = linalg.reduce {{ arith.addf }} ins(%in : {rows}) outs(%zeros : tensor<?xf32>)
        dimensions = [1]
      return %sums : tensor<?xf32>
    }}"""
