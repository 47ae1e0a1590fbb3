"""How far LLaMA's logits are from a float64 run, in f16 and bf16, beside eager's."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
import transformers as hf

import tallow
from tallow.testing import widen

_SPIKES = (2500.0, -1200.0)  # Their squares overflow f16.
_CASES = {
    "f16": (torch.float16, ()),
    "bf16": (torch.bfloat16, ()),
    "f16_planted": (torch.float16, _SPIKES),
    "bf16_planted": (torch.bfloat16, _SPIKES),
}
NAMES = list(_CASES)
COLUMNS = [
    f"{side} {measure}"
    for measure in ("rms", "max", "row 0 rms", "row 0 max")
    for side in ("eager", "tallow")
]

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TEXT = (
    "A compiler turns a program that people can read into one that a machine can run. It must "
    "keep the meaning of the program, even where the numbers have only sixteen bits."
)


class Logits(torch.nn.Module):
    """Adds `spikes` to the first channels of every fourth token's embedding."""

    def __init__(self, model: hf.PreTrainedModel, spikes: Sequence[float]) -> None:
        super().__init__()
        self.model = model.eval().requires_grad_(False)
        self.spikes = torch.nn.Buffer(torch.zeros(model.config.hidden_size, dtype=model.dtype))
        self.spikes[: len(spikes)] = torch.tensor(spikes)

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        is_spiked = torch.arange(ids.shape[1])[:, None] % 4 == 0
        embeddings = self.model.get_input_embeddings()(ids) + is_spiked * self.spikes
        logits: torch.Tensor = self.model(inputs_embeds=embeddings, use_cache=False).logits
        return logits


class Distances(NamedTuple):
    rms: float
    largest: float
    first_row_rms: float
    first_row_largest: float

    @classmethod
    def between(cls, logits: torch.Tensor, truth: torch.Tensor) -> "Distances":
        errors = (logits.double() - truth).abs()
        measures = [(x.square().mean().sqrt(), x.max()) for x in (errors, errors[:, 0])]
        return cls(*(float(measure) for pair in measures for measure in pair))


def compare(model: Logits, ids: torch.Tensor) -> tuple[Distances, Distances]:
    """Eager's distances and Tallow's. It raises if any of Tallow's is the larger."""
    with torch.no_grad():
        truth = widen(model)(ids)
        eager = Distances.between(model(ids), truth)
    ours = Distances.between(tallow.compile(model, (ids,))(ids), truth)
    if not all(x <= y for x, y in zip(ours, eager, strict=True)):
        raise AssertionError(f"Tallow has {ours}, but eager has {eager}")
    return eager, ours


def measure(name: str, _rounds: int) -> list[str]:
    dtype, spikes = _CASES[name]
    hf.logging.disable_progress_bar()
    model = hf.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=dtype)
    ids = hf.AutoTokenizer.from_pretrained(_MODEL)(_TEXT, return_tensors="pt").input_ids
    eager, ours = compare(Logits(model, spikes), ids)
    return [f"{distance:.4f}" for pair in zip(eager, ours, strict=True) for distance in pair]
