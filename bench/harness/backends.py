"""How Tallow and each of its peers compile and run a model, and the settings that each may try."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export import ExportedProgram
from torch.fx.experimental import const_fold
from torch.nn.attention import SDPBackend, sdpa_kernel

import tallow
from bench.workloads import Workload

Call = Callable[[], Any]  # gives a tensor or an array


@dataclass(frozen=True)
class Job:
    """`build` is slow, and a peer that finds its files in `folder` has no need of it."""

    build: Callable[[], Workload]
    inputs: tuple[torch.Tensor, ...]
    folder: Path
    threads: int
    dynamic_shapes: Any = None  # those that vary in use


def _tallow(job: Job, is_dynamic: bool) -> Call:
    model, example = job.build()
    if is_dynamic:  # PyTorch takes a size of 1 in an example to be fixed.
        example = tuple(torch.cat([x, x]) if len(x) == 1 else x for x in example)
    compiled = tallow.compile(
        model, example, dynamic_shapes=job.dynamic_shapes if is_dynamic else None
    )
    return lambda: compiled(*job.inputs)


def _inductor(job: Job, settings: dict[str, Any]) -> Call:
    import torch._inductor.config

    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(job.folder)
    # Tracing reads this one, before the options apply.
    torch._inductor.config.freezing = True
    compiled = torch.compile(job.build()[0], dynamic=False, options=settings)
    return lambda: compiled(*job.inputs)


def _onnx_runtime(job: Job, settings: dict[str, Any]) -> Call:
    import onnxruntime

    path = job.folder / "model.onnx"
    if not path.exists():
        from onnxscript.rewriter.ort_fusions import optimize_for_ort

        program = torch.onnx.export(*job.build(), opset_version=settings["opset"], verbose=False)
        assert program
        if settings["fuse"]:
            optimize_for_ort(program.model)
        program.save(path, external_data=True)

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.intra_op_num_threads = job.threads
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    feed = {port.name: x.numpy() for port, x in zip(session.get_inputs(), job.inputs, strict=True)}
    return lambda: session.run(None, feed)[0]


def import_openvino() -> Any:
    os.environ |= {"OPENVINO_TELEMETRY_OPTOUT": "1", "NNCF_CI": "1"}  # or they report their use
    import openvino

    return openvino


def load_with_openvino(path: Path, threads: int, **hints: str) -> Callable[..., Any]:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_NUM_THREADS": threads} | hints
    settings["ENABLE_HYPER_THREADING"] = True  # or it may use fewer threads than the others
    request = import_openvino().compile_model(path, "CPU", settings).create_infer_request()
    return lambda *arrays: request.infer(arrays, share_inputs=True, share_outputs=True)[0]


def _openvino(job: Job, is_exported: bool) -> Call:
    openvino, path = import_openvino(), job.folder / "model.xml"
    if not path.exists():
        model, inputs = job.build()
        source = torch.export.export(model, inputs) if is_exported else model
        shapes = [list(x.shape) for x in inputs]
        converted = openvino.convert_model(source, example_input=inputs, input=shapes)
        openvino.save_model(converted, path, compress_to_fp16=False)
    # Its default is to compute a float32 model in bfloat16, on a CPU that has it.
    run = load_with_openvino(path, job.threads, EXECUTION_MODE_HINT="ACCURACY")
    arrays = [x.numpy() for x in job.inputs]
    return lambda: run(*arrays)


_ATTENTION = (
    torch.ops.aten.scaled_dot_product_attention.default,
    torch.ops.aten._scaled_dot_product_attention_math.default,
    torch.ops.aten._safe_softmax.default,
)
_IREE_STACK_BYTES = 2**23  # Its attention needs more than the default.
_IREE_FLAGS = [
    "--iree-hal-target-device=local",
    "--iree-hal-local-target-device-backends=llvm-cpu",
    "--iree-llvmcpu-target-cpu=host",
    "--iree-opt-level=O3",
    "--iree-llvmcpu-fail-on-large-vector=false",
    f"--iree-llvmcpu-stack-allocation-limit={_IREE_STACK_BYTES // 4}",
]


def _export_for_iree(workload: Workload, splits_attention: bool) -> ExportedProgram:
    program = torch.export.export(*workload)
    used = {node.target for node in program.graph.nodes}
    # Transformers builds its causal masks from constants, with ops that IREE lacks.
    if torch.ops.aten.diff.default in used:
        module = const_fold.split_const_subgraphs(program.module(check_guards=False))
        module.run_folding()
        program = torch.export.export(module, workload[1])
    if splits_attention and _ATTENTION[0] in used:
        table = torch.export.default_decompositions()
        with sdpa_kernel(SDPBackend.MATH):
            program = program.run_decompositions({op: table[op] for op in _ATTENTION})
    elif any(isinstance(op, torch._ops.OpOverload) and op._schema.is_mutable for op in used):
        # Turbine takes no in-place ops, nor the batch norm that a functional graph has.
        aten = torch.ops.aten
        norms = aten._native_batch_norm_legit_no_training, aten._native_batch_norm_legit
        program = program.run_decompositions(torch._decomp.get_decompositions(norms))
    return program


def _compile_for_iree(job: Job, flags: list[str], splits_attention: bool, path: Path) -> None:
    from iree.turbine import aot

    model, inputs = job.build()
    with tempfile.TemporaryDirectory(dir=job.folder) as folder:
        source, weights = Path(folder, "model.mlirbc"), Path(folder, "weights.irpa")
        # Turbine cannot embed bfloat16, but the compiler can take it from a file.
        if any(weight.dtype == torch.bfloat16 for weight in model.parameters()):
            aot.externalize_module_parameters(model)
            aot.save_module_parameters(weights, model)
            most = f"--iree-parameter-import-maximum-size={weights.stat().st_size}"
            flags = [*flags, f"--iree-parameter-import=model={weights}", most]
        aot.export(_export_for_iree((model, inputs), splits_attention)).save_mlir(source)
        command = Path(sys.executable).with_name("iree-compile"), source, "-o", path
        done = subprocess.run([*command, *flags], capture_output=True, text=True)
    if done.returncode:
        print(done.stderr)
        raise RuntimeError(done.stderr.partition("error: ")[2] or "iree-compile crashed")


def load_with_iree(job: Job, flags: list[str], device: Any, splits_attention: bool = False) -> Any:
    """The model's function, compiled with these flags and loaded on that device."""
    import iree.runtime

    path = job.folder / "model.vmfb"
    if not path.exists():
        _compile_for_iree(job, flags, splits_attention, path)
    config = iree.runtime.Config(device=device)
    module = iree.runtime.VmModule.mmap(config.vm_instance, str(path))
    return iree.runtime.load_vm_module(module, config).main


def _iree(job: Job, settings: dict[str, Any]) -> Call:
    import iree.runtime

    iree.runtime.flags.parse_flags(
        f"--task_topology_group_count={job.threads}",
        "--task_worker_spin_us=1000",
        f"--task_worker_stack_size={_IREE_STACK_BYTES}",
    )
    device = iree.runtime.get_driver("local-task").create_default_device(allocators=["caching"])
    main = load_with_iree(
        job, _IREE_FLAGS + settings["flags"], device, settings["splits_attention"]
    )
    inputs = [iree.runtime.asdevicearray(device, x.numpy()) for x in job.inputs]
    return lambda: main(*inputs)


def as_tensor(result: Any) -> torch.Tensor:
    if isinstance(result, torch.Tensor):
        return result
    return torch.from_numpy(np.asarray(result).astype(np.float32))


@dataclass(frozen=True)
class Backend:
    title: str
    start: Callable[[Job, Any], Call]
    packages: tuple[str, ...]
    settings: Mapping[str, Any]  # by name; the quickest for a workload is the one that is reported
    is_optional: bool = False


PEERS = {
    "inductor": Backend("Inductor", _inductor, ("torch",), {"freezing": {}}),
    # It takes minutes to compile, and Inductor's cache does not spare it the next time.
    "autotune": Backend(
        "Autotuned",
        _inductor,
        ("torch",),
        {"max-autotune": {"cpp_wrapper": True, "max_autotune": True}},
        is_optional=True,
    ),
    "onnxruntime": Backend(
        "ONNX Runtime",
        _onnx_runtime,
        ("torch", "onnxruntime", "onnxscript"),
        {"fusions": {"opset": 20, "fuse": True}, "opset 23": {"opset": 23, "fuse": False}},
    ),
    "openvino": Backend(
        "OpenVINO", _openvino, ("torch", "openvino"), {"TorchScript": False, "export": True}
    ),
    "iree": Backend(
        "IREE",
        _iree,
        ("torch", "iree-base-compiler", "iree-base-runtime", "iree-turbine"),
        {
            "data tiling": {"flags": ["--iree-opt-data-tiling"], "splits_attention": True},
            "defaults": {"flags": [], "splits_attention": False},
        },
    ),
}
BACKENDS = {
    **PEERS,
    "tallow": Backend("Tallow", _tallow, (), {"": False}),
    "dynamic": Backend("Tallow, dynamic", _tallow, (), {"": True}),
}
