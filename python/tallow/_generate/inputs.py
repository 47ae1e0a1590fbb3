"""Turns the padded tensors that a tokenizer gives into one prompt for each sequence."""

from dataclasses import dataclass
from typing import Any

import torch

from tallow._bindings import abi, runtime
from tallow._bindings.generate import Prompt
from tallow._generate.settings import Settings
from tallow.errors import ArgumentError


@dataclass
class Batch:
    ids: torch.Tensor  # the decoder's prompts with their padding, which start the result
    prompts: list[Prompt]


def as_tensor(name: str, value: Any) -> torch.Tensor:
    try:
        tensor = torch.as_tensor(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ArgumentError(f"`{name}` must be a tensor, padded to one length: {error}") from error
    if tensor.is_meta or tensor.layout is not torch.strided:
        raise ArgumentError(f"`{name}` must be a dense tensor with values")
    return abi.dense_weight(tensor)


def token_ids(name: str, value: Any) -> torch.Tensor:
    ids = as_tensor(name, value)
    is_integral = not (ids.is_floating_point() or ids.is_complex() or ids.dtype is torch.bool)
    if ids.dim() != 2 or not is_integral or not len(ids):
        raise ArgumentError(
            f"`{name}` must be integers of [batch, length], not {ids.dtype}{list(ids.shape)}"
        )
    return ids.long()


def _mask_for(ids: torch.Tensor, name: str, settings: Settings) -> torch.Tensor:
    """Without one, it hides the pad token unless that also ends a text, as Transformers does."""
    if settings[name] is None:
        pads = settings.ids("pad_token_id") if name == "attention_mask" else []
        if pads and pads[0] not in settings.ids("eos_token_id"):
            return ids != pads[0]
        return torch.ones_like(ids, dtype=torch.bool)
    mask = as_tensor(name, settings[name])
    if mask.shape != ids.shape:
        raise ArgumentError(f"`{name}` is {list(mask.shape)}, but the ids are {list(ids.shape)}")
    return mask != 0


def decoder_batch(inputs: Any, settings: Settings) -> Batch:
    if inputs is None and not settings.ids("bos_token_id"):
        raise ArgumentError("`generate` needs `input_ids`, since the model has no `bos_token_id`")
    ids = token_ids("input_ids", [settings.ids("bos_token_id")] if inputs is None else inputs)
    mask = _mask_for(ids, "attention_mask", settings)
    if inputs is None:
        mask = torch.ones_like(mask)
    return Batch(ids, [Prompt(row[kept].tolist()) for row, kept in zip(ids, mask, strict=True)])


def split_sources(
    inputs: Any, info: runtime.TensorInfo, name: str, settings: Settings
) -> list[Prompt]:
    """Prompts without tokens. Padding at the end of a source is cut off."""
    if inputs is None:
        raise ArgumentError(f"`generate` needs `{name}`")
    if not info.dtype.is_floating_point:
        ids = token_ids(name, inputs)
        mask = _mask_for(ids, "attention_mask", settings).contiguous()
        ends = [int(row.nonzero().max()) + 1 if row.any() else len(row) for row in mask]
        return [Prompt([], 0, ids[i : i + 1, :end], mask[i, :end]) for i, end in enumerate(ends)]
    features = as_tensor(name, inputs)
    if (
        not features.is_floating_point()
        or features.shape[1:] != info.shape[1:]
        or not len(features)
    ):
        raise ArgumentError(
            f"`{name}` must be floats of {['batch', *info.shape[1:]]}, not "
            f"{features.dtype}{list(features.shape)}"
        )
    return [Prompt([], 0, row) for row in features.to(info.dtype).split(1)]


def start_tokens(settings: Settings, count: int) -> torch.Tensor:
    """A column with the token that starts each sequence's decoder."""
    starts = settings.ids("decoder_start_token_id") or settings.ids("bos_token_id")
    if len(starts) not in (1, count):
        raise ArgumentError("`decoder_start_token_id` must be one id, or one for each sequence")
    return torch.tensor(starts, device="cpu").expand(count)[:, None]


def with_tokens(
    sources: list[Prompt], ids: torch.Tensor, mask: torch.Tensor | None = None
) -> Batch:
    if len(ids) != len(sources):
        raise ArgumentError(f"there are {len(sources)} sources, but {len(ids)} decoder prompts")
    rows = list(ids) if mask is None else [row[kept] for row, kept in zip(ids, mask, strict=True)]
    pairs = zip(rows, sources, strict=True)
    return Batch(ids, [Prompt(row.tolist(), 0, x.source, x.source_mask) for row, x in pairs])


def encoder_decoder_batch(sources: list[Prompt], settings: Settings) -> Batch:
    if settings["decoder_input_ids"] is None:
        return with_tokens(sources, start_tokens(settings, len(sources)))
    ids = token_ids("decoder_input_ids", settings["decoder_input_ids"])
    mask, starts = (
        _mask_for(ids, "decoder_attention_mask", settings),
        start_tokens(settings, len(ids)),
    )
    if not (ids[:, :1] == starts).any():
        ids = torch.cat([starts, ids], 1)
        mask = torch.cat([torch.ones_like(starts, dtype=torch.bool), mask], 1)
    return with_tokens(sources, ids, mask)
