"""PyTorch and the runtime share one OpenMP and its threads. The argument is the first to run."""

import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

THREADS = 2
os.environ |= {"OMP_NUM_THREADS": str(THREADS), "OPENBLAS_NUM_THREADS": "1"}
SOURCE = """
func.func @main(%x: f32) -> tensor<2000x2000xf32> {
  %y = tensor.splat %x : tensor<2000x2000xf32>
  return %y : tensor<2000x2000xf32>
}
"""


def with_torch():
    import numpy  # noqa: F401 - In a bare root it loads the C++ library, which PyTorch needs.
    import torch

    assert torch.ones(2000, 2000).exp().min() > 2


def with_runtime():
    import tallow_runtime

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fill.mlir").write_text(SOURCE)
        subprocess.run("tallow-compile fill.mlir -o module".split(), cwd=folder, check=True)
        assert (tallow_runtime.load(Path(folder, "module"))(2.0) == 2).all()


def threads():
    return set(os.listdir("/proc/self/task"))


first, second = [with_torch, with_runtime][:: 1 if sys.argv[1] == "torch" else -1]
first()
pool = threads()
assert len(pool) >= THREADS, pool
second()
assert threads() == pool, (pool, threads())
libraries = set(re.findall(r"/\S*libgomp\S*", Path("/proc/self/maps").read_text()))
assert len(libraries) == 1, libraries
print(f"One pool of threads, from {libraries.pop()}")
