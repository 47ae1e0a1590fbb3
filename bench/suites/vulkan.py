"""Tallow beside IREE and its own untiled kernels. On lavapipe these are timings of a CPU."""

import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import tallow
from bench.harness.backends import Job, as_tensor, load_with_iree
from bench.harness.measure import time_calls, verify
from bench.workloads import WORKLOADS, Workload
from tallow._bindings import runtime
from tallow._call.callers import ModelCaller
from tallow._compile import driver
from tallow.importer import MAIN, import_model

NAMES = ["matmul_1024", "minilm"]
COLUMNS = ["tallow ms", "untiled ms", "IREE ms", "tallow error", "IREE error", "device"]

_UNTILED = "builtin.module(tallow-spirv-pipeline{tiles=false})"
_IREE_FLAGS = ["--iree-hal-target-device=vulkan", "--iree-opt-level=O3"]


def _iree_device(name: str) -> Any:
    import iree.runtime

    driver = iree.runtime.get_driver("vulkan")
    same = next(x for x in driver.query_available_devices() if x["name"].startswith(name))
    return driver.create_device(same)


def _download(device: Any, result: Any) -> torch.Tensor:
    """IREE's own `to_host` gives Vulkan a NumPy array, which lavapipe refuses as misaligned."""
    from iree.runtime import BufferUsage, HalFence, MemoryType

    source = result._buffer_view.get_buffer()
    staging = device.allocator.allocate_buffer(
        MemoryType.HOST_LOCAL | MemoryType.DEVICE_VISIBLE,
        BufferUsage.TRANSFER_TARGET | BufferUsage.MAPPING_SCOPED,
        source.byte_length(),
    )
    semaphore = device.create_semaphore(0)
    start, end = (HalFence.create_at(semaphore, value) for value in (0, 1))
    device.queue_copy(source, staging, wait_semaphores=start, signal_semaphores=end)
    end.wait()
    return as_tensor(staging.map().asarray(result.shape, result.dtype))


def _iree(workload: Workload, device_name: str) -> Callable[..., torch.Tensor]:
    """Raises RuntimeError if IREE cannot compile the model."""
    device = _iree_device(device_name)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(lambda: workload, workload[1], Path(folder), torch.get_num_threads())
        main = load_with_iree(job, _IREE_FLAGS, device)
    return lambda *inputs: _download(device, main(*(x.numpy() for x in inputs)))


def _untiled(workload: Workload) -> ModelCaller:
    imported = import_model(*workload, {}, None, keep_layouts=True)
    module, _ = driver.load(imported.text.encode(), imported.weights, pipeline=_UNTILED)
    return ModelCaller(runtime.Function(module, MAIN), imported.signature)


def measure(name: str, rounds: int) -> list[str]:
    """Each side's time includes the transfer of its inputs and its result."""
    os.environ["LP_NUM_THREADS"] = str(torch.get_num_threads())
    model, inputs = workload = WORKLOADS[name]()
    compiled, untiled = tallow.compile(model, inputs, target="vulkan"), _untiled(workload)
    error = verify(compiled, model, inputs)
    verify(untiled, model, inputs)

    functions: list[Callable[..., Any]] = [compiled, untiled]
    try:
        peer = _iree(workload, compiled.device_name)
    except RuntimeError as refusal:
        print(f"IREE refuses {name}: {str(refusal).splitlines()[0]}", file=sys.stderr)
        peer_error = "-"
    else:
        functions.append(peer)
        peer_error = f"{(peer(*inputs) - model(*inputs)).abs().max():.1e}"
    times = [f"{seconds * 1e3:.0f}" for seconds in time_calls(functions, inputs, rounds)]
    return [*[*times, "refuses"][:3], f"{error:.1e}", peer_error, compiled.device_name]
