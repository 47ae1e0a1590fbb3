"""Turns the padded arrays that a tokenizer gives into one prompt for each sequence."""

from typing import Any, NamedTuple

import numpy as np

from tallow_runtime._bindings import runtime
from tallow_runtime._bindings.dlpack import Array
from tallow_runtime._bindings.generate import Prompt
from tallow_runtime._call import arrays
from tallow_runtime._generate.settings import Settings
from tallow_runtime.errors import ArgumentError


class Batch(NamedTuple):
    ids: Array  # the decoder's prompts with their padding, which start the result
    prompts: list[Prompt]


def as_array(name: str, value: Any) -> Array:
    """From an array, a DLPack tensor or nested lists."""
    if arrays.is_tensor(value):
        return arrays.numbers_in(*arrays.view_of(name, value))
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise ArgumentError(f"`{name}` must be a tensor, padded to one length: {error}") from error
    if array.dtype.kind not in "biufc":
        raise ArgumentError(f"`{name}` must be a tensor of numbers, not {type(value).__name__}")
    return array


def token_ids(name: str, value: Any) -> Array:
    ids = as_array(name, value)
    if ids.ndim != 2 or ids.dtype.kind not in "iu" or not len(ids):
        raise ArgumentError(
            f"`{name}` must be integers of [batch, length], not {ids.dtype}{list(ids.shape)}"
        )
    return ids.astype(np.int64)


def _mask_for(ids: Array, name: str, settings: Settings) -> Array:
    """Without one, it hides the pad token unless that also ends a text, as Transformers does."""
    if settings[name] is None:
        pads = settings.ids("pad_token_id") if name == "attention_mask" else []
        if pads and pads[0] not in settings.ids("eos_token_id"):
            return np.asarray(ids != pads[0])
        return np.ones(ids.shape, bool)
    mask = as_array(name, settings[name])
    if mask.shape != ids.shape:
        raise ArgumentError(f"`{name}` is {list(mask.shape)}, but the ids are {list(ids.shape)}")
    return np.asarray(mask != 0)


def decoder_batch(inputs: Any, settings: Settings) -> Batch:
    if inputs is None and not settings.ids("bos_token_id"):
        raise ArgumentError("`generate` needs `input_ids`, since the model has no `bos_token_id`")
    ids = token_ids("input_ids", [settings.ids("bos_token_id")] if inputs is None else inputs)
    mask = _mask_for(ids, "attention_mask", settings)
    if inputs is None:
        mask = np.ones_like(mask)
    return Batch(ids, [Prompt(row[kept].tolist()) for row, kept in zip(ids, mask, strict=True)])


def split_sources(inputs: Any, info: runtime.Port, name: str, settings: Settings) -> list[Prompt]:
    """Prompts without tokens. Padding at the end of a source is cut off."""
    if inputs is None:
        raise ArgumentError(f"`generate` needs `{name}`")
    if not arrays.is_floating(info.dtype):
        ids = token_ids(name, inputs)
        mask = np.ascontiguousarray(_mask_for(ids, "attention_mask", settings))
        ends = [int(np.flatnonzero(row)[-1]) + 1 if row.any() else len(row) for row in mask]
        return [Prompt([], 0, ids[i : i + 1, :end], mask[i, :end]) for i, end in enumerate(ends)]
    features = as_array(name, inputs)
    if features.dtype.kind != "f" or features.shape[1:] != info.shape[1:] or not len(features):
        raise ArgumentError(
            f"`{name}` must be floats of {['batch', *info.shape[1:]]}, not "
            f"{features.dtype}{list(features.shape)}"
        )
    return [Prompt([], 0, row[None]) for row in arrays.rounded(features, info.dtype)]


def start_tokens(settings: Settings, count: int) -> Array:
    """A column with the token that starts each sequence's decoder."""
    starts = settings.ids("decoder_start_token_id") or settings.ids("bos_token_id")
    if len(starts) not in (1, count):
        raise ArgumentError("`decoder_start_token_id` must be one id, or one for each sequence")
    return np.full(count, starts, np.int64)[:, None]


def with_tokens(sources: list[Prompt], ids: Array, mask: Array | None = None) -> Batch:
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
        ids = np.hstack([starts, ids])
        mask = np.hstack([np.ones(starts.shape, bool), mask])
    return with_tokens(sources, ids, mask)
