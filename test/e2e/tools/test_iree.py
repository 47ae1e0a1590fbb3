"""IREE compiles Tallow's linalg unchanged, and gives eager's answer. IREE is optional."""

import numpy as np
import pytest
import torch

import tallow
from bench.workloads import WORKLOADS
from harness import assert_agrees

compiler = pytest.importorskip("iree.compiler")
runtime = pytest.importorskip("iree.runtime")

FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
]


@pytest.mark.sweep
@pytest.mark.parametrize("name", ["minilm", "resnet50"])
def test_a_workload_runs_in_iree(name):
    model, args = WORKLOADS[name]()
    text = tallow.export_mlir(model, args, output="linalg")
    config = runtime.Config("local-sync")
    binary = compiler.compile_str(text, extra_args=FLAGS)
    module = runtime.load_vm_module(
        runtime.VmModule.copy_buffer(config.vm_instance, binary), config
    )

    def call(*tensors):
        return torch.from_numpy(np.array(module.main(*(x.numpy() for x in tensors))))

    assert_agrees(call, model, *args)
