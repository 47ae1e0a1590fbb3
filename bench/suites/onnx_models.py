"""ONNX models from the Hugging Face hub, with dynamic sizes, against ONNX Runtime."""

from collections.abc import Callable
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
    noise: str = ""  # the name of a tensor that rounding decides, and that has to be shared


_MINILM = "Xenova/all-MiniLM-L6-v2"
_PIPER = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
_KOKORO = "onnx-community/Kokoro-82M-v1.0-ONNX"
_PHASES = "/decoder/decoder/generator/Where_1_output_0"  # of a spectrum with empty bins
_WORKLOADS = {
    "minilm": _Workload(_MINILM, "onnx/model.onnx", _sentences(1, 128)),
    "minilm-int8": _Workload(_MINILM, "onnx/model_quantized.onnx", _sentences(4, 64)),
    "piper": _Workload("rhasspy/piper-voices", _PIPER, _phonemes(60)),
    "kokoro": _Workload(_KOKORO, "onnx/model.onnx", _styled_phonemes(12), _PHASES),
}
NAMES = list(_WORKLOADS)


def _session(model: bytes, *, optimizes: bool, output: int = 0) -> Callable[[Inputs], Any]:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    if not optimizes:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    return lambda inputs: session.run(None, inputs)[output]


def _load(workload: _Workload) -> tuple[bytes, Inputs]:
    """The noise is still computed, as an output, but its readers get ONNX Runtime's as an input."""
    import onnx

    model = onnx.load(hf_hub_download(workload.repository, workload.file))
    if not workload.noise:
        return model.SerializeToString(), workload.inputs
    model.graph.output.add(name=workload.noise)
    noise = _session(model.SerializeToString(), optimizes=True, output=-1)(workload.inputs)
    for node in model.graph.node:
        node.input[:] = ["noise" if name == workload.noise else name for name in node.input]
    shape = [*noise.shape[:-1], None]
    model.graph.input.append(
        onnx.helper.make_tensor_value_info("noise", onnx.TensorProto.FLOAT, shape)
    )
    return model.SerializeToString(), workload.inputs | {"noise": noise}


def _distance(actual: Any, expected: Any) -> float:
    if actual.shape != expected.shape:
        raise AssertionError(f"the result has the shape {actual.shape}, not {expected.shape}")
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def measure(name: str, rounds: int) -> list[str]:
    """Quantising magnifies rounding, so ONNX Runtime's distance from itself is the yardstick."""
    model, inputs = _load(_WORKLOADS[name])
    compiled, compile_seconds = timed(lambda: tallow.compile_onnx(model))

    def run(inputs: Inputs) -> Any:
        results = compiled(**inputs)
        return (results[0] if isinstance(results, tuple) else results).numpy()

    sides = [_session(model, optimizes=True), run]
    expected, actual = (side(inputs) for side in sides)
    difference = _distance(actual, expected)
    own = _distance(_session(model, optimizes=False)(inputs), expected)
    if not difference <= max(_TOLERANCE, 2 * own):
        raise AssertionError(f"it is {difference:.1e} from ONNX Runtime, whose own is {own:.1e}")
    theirs, ours = time_calls(sides, [inputs], rounds)
    times = f"{theirs * 1e3:.2f}", f"{ours * 1e3:.2f}", f"{theirs / ours:.2f}"
    return [f"{compile_seconds:.1f}", *times, f"{difference:.1e}", f"{own:.1e}"]
