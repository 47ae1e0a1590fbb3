"""ONNX models from the Hugging Face hub, with dynamic sizes, against ONNX Runtime."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download

import tallow
from bench.harness.measure import time_calls, timed

COLUMNS = ["compile s", "onnxruntime ms", "tallow ms", "speed-up", "difference", "own difference"]
_TOLERANCE = 1e-3  # of the difference's norm, as a share of the result's

Inputs = dict[str, Any]


def _tokens(*shape: int) -> Any:
    """Ids that every vocabulary here has."""
    return np.random.default_rng(0).integers(16, 120, shape)


def _sentences(batch: int, length: int) -> Inputs:
    ids = _tokens(batch, length) * 97
    return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}


def _phonemes(length: int) -> Inputs:
    """The first and the last scale are those of the noise."""
    scales = np.array([0, 1, 0], np.float32)
    return {"input": _tokens(1, length), "input_lengths": np.array([length]), "scales": scales}


def _styled_phonemes(length: int) -> Inputs:
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    return {"input_ids": _tokens(1, length), "style": style, "speed": np.ones(1, np.float32)}


class _Workload(NamedTuple):
    repository: str
    file: str
    inputs: Inputs
    # The tensors whose readers magnify rounding, by name. Each has a tolerance of its own, or None
    # if it is noise itself.
    shared: Mapping[str, float | None] = {}


_MINILM = "Xenova/all-MiniLM-L6-v2"
_PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
_PHASES = {
    # Of the oscillators. They reach 5,000 radians, so their sines are 1,500 times less precise.
    "/decoder/decoder/generator/m_source/l_sin_gen/Resize_1_output_0": 2e-6,
    "/decoder/decoder/generator/Where_1_output_0": None,  # of a spectrum with empty bins
}
_WORKLOADS = {
    "minilm": _Workload(_MINILM, "onnx/model.onnx", _sentences(1, 128)),
    "minilm-int8": _Workload(_MINILM, "onnx/model_quantized.onnx", _sentences(4, 64)),
    "piper": _Workload("rhasspy/piper-voices", _PIPER, _phonemes(60)),
    "kokoro": _Workload(_KOKORO, "onnx/model.onnx", _styled_phonemes(12), _PHASES),
}
NAMES = list(_WORKLOADS)


def _session(model: bytes, *, optimizes: bool) -> Callable[[Inputs], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)


def _load(workload: _Workload) -> tuple[bytes, Inputs]:
    """A shared tensor is still computed, as an output, but its readers get ONNX Runtime's."""
    import onnx

    model = onnx.load(hf_hub_download(workload.repository, workload.file))
    if not workload.shared:
        return model.SerializeToString(), workload.inputs
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in workload.shared)
    outputs = _session(model.SerializeToString(), optimizes=True)(workload.inputs)
    given = {f"given {x}": y for x, y in zip(workload.shared, outputs[1:], strict=True)}
    for node in model.graph.node:
        node.input[:] = [f"given {x}" if x in workload.shared else x for x in node.input]
    for name, tensor in given.items():
        shape = [*tensor.shape[:-1], None]  # The last dim is time.
        info = onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        model.graph.input.append(info)
    return model.SerializeToString(), workload.inputs | given


def _distance(actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        raise AssertionError(f"the result has the shape {actual.shape}, not {expected.shape}")
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def measure(name: str, rounds: int) -> list[str]:
    """Quantising magnifies rounding, so ONNX Runtime's distance from itself is the yardstick."""
    workload = _WORKLOADS[name]
    model, inputs = _load(workload)
    compiled, compile_seconds = timed(lambda: tallow.compile_onnx(model))

    def run(inputs: Inputs) -> Any:
        results = compiled(**inputs)
        return [x.numpy() for x in (results if isinstance(results, tuple) else [results])]

    sides = [_session(model, optimizes=True), run]
    expected, actual = (side(inputs) for side in sides)
    for i, (tensor, tolerance) in enumerate(workload.shared.items(), 1):
        if tolerance and not (distance := _distance(actual[i], expected[i])) <= tolerance:
            raise AssertionError(f"{tensor} is {distance:.1e} from ONNX Runtime's")
    difference = _distance(actual[0], expected[0])
    own = _distance(_session(model, optimizes=False)(inputs)[0], expected[0])
    if not difference <= max(_TOLERANCE, 2 * own):
        raise AssertionError(f"it is {difference:.1e} from ONNX Runtime, whose own is {own:.1e}")
    theirs, ours = time_calls(sides, [inputs], rounds)
    times = f"{theirs * 1e3:.2f}", f"{ours * 1e3:.2f}", f"{theirs / ours:.2f}"
    return [f"{compile_seconds:.1f}", *times, f"{difference:.1e}", f"{own:.1e}"]
