"""Uses an installed Tallow as the README says: from Python, by torch.compile and by the tools."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import tallow

assert Path(tallow.__file__).is_relative_to(sys.prefix), tallow.__file__

model = torch.nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval().requires_grad_(False)
x = torch.randn(1, 8, 32)
torch.testing.assert_close(tallow.compile(model, (x,))(x), model(x))
torch.testing.assert_close(torch.compile(model, backend="tallow")(x), model(x))

with tempfile.TemporaryDirectory() as folder:
    Path(folder, "torch.mlir").write_text(tallow.export_mlir(model, (x,)))
    np.save(Path(folder, "x.npy"), x.numpy())
    for command in (
        "tallow-opt torch.mlir --torch-backend-to-linalg-on-tensors-backend-pipeline -o out.mlir",
        "tallow-compile out.mlir -o module",
        "tallow-run --module=module --input=@x.npy --output=@y.npy",
    ):
        subprocess.run(command.split(), cwd=folder, check=True)
    torch.testing.assert_close(torch.from_numpy(np.load(Path(folder, "y.npy"))), model(x))

print(f"Tallow works in {sys.prefix}, with PyTorch {torch.__version__}")
