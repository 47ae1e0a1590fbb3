"""Inference through torch.compile, which should have 0.9 of tallow.compile's speed."""

from collections.abc import Callable

import torch

import tallow
from bench import workloads
from bench.harness.measure import time_calls, timed, verify
from bench.models import MODELS


def _int8(build: Callable[[], workloads.Workload]) -> Callable[[], workloads.Workload]:
    def quantized() -> workloads.Workload:
        model, inputs = build()
        return tallow.quantize(model, "int8"), inputs

    return quantized


_FLOAT = "minilm", "bert_base", "resnet50", "mobilenet_v2", "llama_prefill_f16", "llama_token_bf16"
_MODELS = {
    **{name: workloads.WORKLOADS[name] for name in _FLOAT},
    **{name: MODELS[name].build for name in ("minilm_padded", "unet", "convnext", "dlrm")},
    **{f"{name}_int8": _int8(workloads.WORKLOADS[name]) for name in ("minilm", "bert_base")},
}
NAMES = list(_MODELS)
COLUMNS = ["tallow.compile ms", "torch.compile ms", "share of its speed", "repacking ms"]


def measure(name: str, rounds: int) -> list[str]:
    """The last column is the call that follows a write to the weights."""
    model, inputs = _MODELS[name]()
    direct, backend = tallow.compile(model, inputs), torch.compile(model, backend="tallow")
    with torch.inference_mode():
        if name.endswith("_int8"):  # Eager rounds some activations the other way.
            expected = model(*inputs)
            far, near = (float(f(*inputs).dist(expected)) for f in (backend, direct))
            assert far <= 2 * near, f"it is {far} from eager, and tallow.compile {near}"
        else:
            verify(backend, model, inputs)
    ours, through = time_calls([direct, backend], inputs, rounds)
    with torch.inference_mode():
        for weight in model.state_dict().values():
            weight.mul_(1)
        _, repacking = timed(lambda: backend(*inputs))
    times = f"{ours * 1e3:.2f}", f"{through * 1e3:.2f}"
    return [*times, f"{ours / through:.2f}", f"{repacking * 1e3:.0f}"]
