"""Tallow beside IREE on one Vulkan device. On lavapipe these are timings of a CPU, not of a GPU."""

import os
import tempfile
from pathlib import Path
from typing import Any

import torch

import tallow
from bench.contenders import Job, as_tensor, load_with_iree
from bench.measure import race, verify
from bench.workloads import WORKLOADS

NAMES = ["matmul_1024", "minilm"]
COLUMNS = ["tallow ms", "IREE ms", "IREE / tallow", "tallow error", "IREE error", "device"]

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


def measure(name: str, turns: int) -> list[str]:
    """Each side's time includes the transfer of its inputs and its result."""
    threads = torch.get_num_threads()
    os.environ["LP_NUM_THREADS"] = str(threads)
    model, inputs = WORKLOADS[name]()
    compiled = tallow.compile(model, inputs, target="vulkan")
    error = verify(compiled, model, inputs)

    device = _iree_device(compiled.device_name)
    with tempfile.TemporaryDirectory() as folder:
        job = Job(lambda: (model, inputs), inputs, Path(folder), threads)
        main = load_with_iree(job, _IREE_FLAGS, device)

    def peer(*inputs: torch.Tensor) -> torch.Tensor:
        return _download(device, main(*(x.numpy() for x in inputs)))

    peer_error = float((peer(*inputs) - model(*inputs)).abs().max())
    ours, theirs = race([compiled, peer], inputs, turns)
    times = f"{ours * 1e3:.0f}", f"{theirs * 1e3:.0f}", f"{theirs / ours:.2f}"
    return [*times, f"{error:.1e}", f"{peer_error:.1e}", compiled.device_name]
