"""Hands IR to torch-mlir and to IREE, for the tests of what Tallow exchanges with them."""

from pathlib import Path

import numpy as np
import torch
from iree import compiler, runtime
from torch_mlir import ir, passmanager
from torch_mlir.dialects import torch as torch_dialect

import tallow

TORCH_MLIR_OPS = {
    op.OPERATION_NAME.removeprefix("torch.")
    for op in vars(torch_dialect).values()
    if isinstance(op, type) and hasattr(op, "OPERATION_NAME")
}
TORCH_MLIR_OPT = Path(torch_dialect.__file__).parents[2] / "_mlir_libs/torch-mlir-opt"
IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


def in_iree(text):
    """The function `main`, which takes and gives tensors."""
    config = runtime.Config("local-sync")
    binary = compiler.compile_str(text, extra_args=IREE_FLAGS)
    module = runtime.load_vm_module(
        runtime.VmModule.copy_buffer(config.vm_instance, binary), config
    )

    def call(*tensors):
        results = module.main(*(x.numpy() for x in tensors))
        if isinstance(results, tuple | list):
            return tuple(torch.from_numpy(np.array(x)) for x in results)
        return torch.from_numpy(np.array(results))

    return call


def through_torch_mlir(text, backend):
    """Lowers Tallow's torch IR to "tosa", "stablehlo" or "linalg-on-tensors", as the docs say."""
    with ir.Context() as context:
        torch_dialect.register_dialect(context)
        module = ir.Module.parse(tallow.run_pipeline(text, "torch-prepare-for-torch-mlir"))
        passmanager.PassManager.parse(
            "builtin.module(torchdynamo-export-to-torch-backend-pipeline,"
            f"torch-backend-to-{backend}-backend-pipeline)"
        ).run(module.operation)
        return str(module)
