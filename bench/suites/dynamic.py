"""What dynamic shapes cost: one compile for all sizes, timed against a static one."""

from collections.abc import Callable

import torch
import transformers as hf
from torch.export import Dim

import tallow
from bench import workloads
from bench.harness.measure import time_calls, verify

COLUMNS = ["static ms", "dynamic ms", "ratio"]


def _t5() -> workloads.Workload:
    """The shape of t5-small."""
    model = hf.T5ForConditionalGeneration(hf.T5Config(use_cache=False))
    return workloads.FirstOutput(model).eval(), workloads.tokens(1, 64, 32128)


_MODELS: dict[str, Callable[[], workloads.Workload]] = {
    "bert": workloads.bert_base,
    "llama": workloads.llama_prefill_f16,
    "t5": _t5,
    "resnet": workloads.resnet50,
}
NAMES = list(_MODELS)


def measure(name: str, rounds: int) -> list[str]:
    model, (x,) = _MODELS[name]()
    is_text = not x.is_floating_point()
    # PyTorch takes a size of 1 in an example to be fixed.
    example = torch.cat([x, x])
    dims = {0: Dim.DYNAMIC, 1: Dim.DYNAMIC} if is_text else {0: Dim.DYNAMIC}
    dynamic = tallow.compile(model, (example,), dynamic_shapes=(dims,))
    for other in (x, torch.cat([x, x, x])[:, : 19 if is_text else None]):
        verify(dynamic, model, (other,))
    fixed, varying = time_calls([tallow.compile(model, (x,)), dynamic], (x,), rounds)
    return [f"{fixed * 1e3:.2f}", f"{varying * 1e3:.2f}", f"{varying / fixed:.2f}"]
