"""ONNX models from the Hugging Face hub, with dynamic sizes, against ONNX Runtime."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from huggingface_hub import hf_hub_download

import tallow
from bench.harness.measure import time_calls, timed

COLUMNS = ["compile s", "onnxruntime ms", "tallow ms", "speed-up", "difference"]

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


def _magnitudes(waveform: Any) -> Any:
    return (
        torch.tensor(waveform).stft(512, window=torch.hann_window(512), return_complex=True).abs()
    )


class _Workload(NamedTuple):
    repository: str
    file: str
    inputs: Inputs
    tolerance: float  # of the difference's norm, as a share of the result's
    compared: Callable[[Any], Any] = np.asarray


_MINILM = "Xenova/all-MiniLM-L6-v2"
_WORKLOADS = {
    "minilm": _Workload(_MINILM, "onnx/model.onnx", _sentences(1, 128), 1e-4),
    # A last-bit difference flips a code, and later layers magnify that.
    "minilm-int8": _Workload(_MINILM, "onnx/model_quantized.onnx", _sentences(1, 128), 0.15),
    "piper": _Workload(
        "rhasspy/piper-voices",
        "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
        _phonemes(60),
        1e-3,
    ),
    # It reads the phases of rounding noise, so only its spectrogram can be compared.
    "kokoro": _Workload(
        "onnx-community/Kokoro-82M-v1.0-ONNX",
        "onnx/model.onnx",
        _styled_phonemes(20),
        0.15,
        _magnitudes,
    ),
}
NAMES = list(_WORKLOADS)


def measure(name: str, rounds: int) -> list[str]:
    import onnxruntime

    workload = _WORKLOADS[name]
    path = hf_hub_download(workload.repository, workload.file)
    compiled, compile_seconds = timed(lambda: tallow.compile_onnx(path))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    sides = [lambda x: session.run(None, x)[0], lambda x: compiled(**x).numpy()]
    expected, actual = (workload.compared(side(workload.inputs)) for side in sides)
    if actual.shape != expected.shape:
        raise AssertionError(f"the result has the shape {actual.shape}, not {expected.shape}")
    difference = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
    if not difference <= workload.tolerance:
        raise AssertionError(f"the result is {difference:.1e} from ONNX Runtime's")
    theirs, ours = time_calls(sides, [workload.inputs], rounds)
    times = f"{theirs * 1e3:.2f}", f"{ours * 1e3:.2f}"
    return [f"{compile_seconds:.1f}", *times, f"{theirs / ours:.2f}", f"{difference:.1e}"]
