"""How ONNX Runtime and OpenVINO quantise a model to int8 and run it, in their usual ways."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch

from bench.harness.backends import import_openvino, load_with_openvino

Call = Callable[[Any], Any]  # from an array to an array


@dataclass(frozen=True)
class Source:
    model: torch.nn.Module
    calibration: Sequence[torch.Tensor]
    is_transformer: bool


def _export_onnx(source: Source, path: Path, *, fuses: bool) -> None:
    import onnxruntime
    from onnxscript.rewriter.ort_fusions import optimize_for_ort

    example = (source.calibration[0],)
    program = torch.onnx.export(source.model, example, input_names=["x"], opset_version=20)
    assert program
    if fuses:
        optimize_for_ort(program.model)
        for node in program.model.graph:  # The quantiser skips attention that states its sizes.
            if len(set(node.attributes.get_ints("qkv_hidden_sizes", ()))) == 1:
                del node.attributes["qkv_hidden_sizes"]
    program.save(path)
    # This folds constants, such as the joined weights of attention, so that they are quantised.
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(path)
    onnxruntime.InferenceSession(path.read_bytes(), options, ["CPUExecutionProvider"])


def _onnx_dynamic(source: Source, folder: Path, *, fuses: bool) -> None:
    import onnx
    from onnxruntime.quantization import quantize_dynamic

    _export_onnx(source, path := folder / "float.onnx", fuses=fuses)
    model = onnx.load(path)
    del model.graph.value_info[:]  # The quantiser transposes Gemm's weights, and not these.
    quantize_dynamic(
        model,
        folder / "model.onnx",
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
    )
    path.unlink()


def _onnx_static(source: Source, folder: Path) -> None:
    from onnxruntime import quantization

    feeds = ({"x": x.numpy()} for x in source.calibration)

    class Reader(quantization.CalibrationDataReader):  # type: ignore[misc]
        def get_next(self) -> Any:
            return next(feeds, None)

    _export_onnx(source, path := folder / "float.onnx", fuses=False)
    quantization.quantize_static(
        path,
        folder / "model.onnx",
        Reader(),
        op_types_to_quantize=["MatMul", "Gemm"] if source.is_transformer else None,
        per_channel=True,
        activation_type=quantization.QuantType.QUInt8,
    )
    path.unlink()


def _load_onnx(folder: Path, threads: int) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(folder / "model.onnx", options, ["CPUExecutionProvider"])
    return lambda x: session.run(None, {"x": x})[0]


def _openvino(source: Source, folder: Path, *, is_static: bool) -> None:
    openvino = import_openvino()
    import nncf

    example = source.calibration[0]
    program = torch.export.export(source.model, (example,))
    model = openvino.convert_model(program, input=[list(example.shape)])
    if is_static:
        data = nncf.Dataset([x.numpy() for x in source.calibration])
        kind = nncf.ModelType.TRANSFORMER if source.is_transformer else None
        model = nncf.quantize(model, data, model_type=kind, subset_size=len(source.calibration))
    else:
        model = nncf.compress_weights(model)
    openvino.save_model(model, folder / "model.xml", compress_to_fp16=False)


def _load_openvino(folder: Path, threads: int, **hints: str) -> Call:
    return load_with_openvino(folder / "model.xml", threads, **hints)


@dataclass(frozen=True)
class Setting:
    peer: str
    name: str
    convert: Callable[[Source, Path], None]
    load: Callable[[Path, int], Call]
    needs_transformer: bool = False


PACKAGES = "torch", "transformers", "onnxruntime", "onnxscript", "openvino", "nncf"
SETTINGS = [
    Setting("ONNX Runtime", "dynamic", partial(_onnx_dynamic, fuses=False), _load_onnx, True),
    Setting("ONNX Runtime", "dynamic, fused", partial(_onnx_dynamic, fuses=True), _load_onnx, True),
    Setting("ONNX Runtime", "static", _onnx_static, _load_onnx),
    Setting("OpenVINO", "static", partial(_openvino, is_static=True), _load_openvino),
    Setting(
        "OpenVINO",
        "dynamic",
        partial(_openvino, is_static=False),
        # It quantises activations on the fly only where it would compute in float32.
        partial(_load_openvino, INFERENCE_PRECISION_HINT="f32"),
        True,
    ),
]
