"""Compiles IR with the installed tools, without PyTorch, and runs it with `tallow_runtime`.

The `generic` build calls libm, and the builtins that stand in for libgcc's and a newer glibc's.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tallow_runtime

SOURCE = """
!t = !torch.vtensor<[9],f64>
!h = !torch.vtensor<[9],f16>
func.func @main(%x: !t) -> (!t, !t, !h) {
  %power = torch.aten.pow.Tensor_Tensor %x, %x : !t, !t -> !t
  %whole = torch.aten.round %x : !t -> !t
  %half = torch.constant.int 5
  %false = torch.constant.bool false
  %none = torch.constant.none
  %narrow = torch.aten.to.dtype %x, %half, %false, %false, %none
      : !t, !torch.int, !torch.bool, !torch.bool, !torch.none -> !h
  return %power, %whole, %narrow : !t, !t, !h
}
"""

x = np.linspace(0.5, 4.5, 9)
with tempfile.TemporaryDirectory() as folder:
    Path(folder, "torch.mlir").write_text(SOURCE)
    np.save(Path(folder, "x.npy"), x)
    np.save(Path(folder, "y.npy"), x**x)
    for command in (
        "tallow-opt torch.mlir --torch-backend-to-linalg-on-tensors-backend-pipeline -o out.mlir",
        "tallow-compile out.mlir --cpu=host,generic,neoverse-n1 -o module",
        "tallow-run --module=module --input=@x.npy --expected_output=@y.npy",
    ):
        subprocess.run(command.split(), cwd=folder, check=True, stdout=subprocess.DEVNULL)
    for build in (None, "generic"):
        results = tallow_runtime.load(Path(folder, "module"), instruction_set=build)(x)
        for result, expected in zip(results, (x**x, x.round(), x.astype("f2")), strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-14)
print("The tools compile and run a module")
