"""Calls a Transformers model for one step of generation, as its own `generate` would.

The model sees a batch that is padded on the left, and a cache that holds `len(past)` positions.
"""

import inspect
from typing import Any

import torch
from transformers import cache_utils

from tallow.errors import CompileError
from tallow.importer.generation import ops

_ATTENTION_LAYERS = (cache_utils.DynamicLayer, cache_utils.DynamicSlidingWindowLayer)


class _Layer(cache_utils.DynamicLayer):  # type: ignore[misc]
    """It keeps every key. A sliding window is left to the model's mask."""

    def __init__(self, slots: torch.Tensor, lengths: torch.Tensor | None, past: Any) -> None:
        """`past` is None for the keys and values of an encoder's output."""
        super().__init__()
        self._slots, self._lengths, self._is_cross = slots, lengths, past is None
        self._length = 0 if past is None else past
        self._is_updated = False

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_: Any, **__: Any) -> Any:
        if self._is_updated or keys.dim() != 4 or values.dim() != 4:
            raise CompileError(
                "the model must update each layer of its cache once in a step, with keys and "
                "values of [batch, heads, tokens, width]"
            )
        self._length = self._length + keys.shape[2]
        lengths = self._lengths
        if lengths is None:
            lengths = torch.full_like(self._slots, self._length)
        self.keys, self.values = (
            ops.cache_update(x, self._slots, lengths, self._length, dim, self._is_cross)
            for x, dim in ((keys, ops.KEYS), (values, ops.VALUES))
        )
        self.is_initialized = self._is_updated = True
        return self.keys, self.values

    def get_seq_length(self) -> Any:
        return self._length


def _new_cache(config: Any, *arguments: Any) -> Any:
    cache = cache_utils.DynamicCache(config=config)
    for i, layer in enumerate(cache.layers):
        if type(layer) in _ATTENTION_LAYERS:
            cache.layers[i] = _Layer(*arguments)
        elif not isinstance(layer, cache_utils.DummyLayer):
            raise CompileError(
                f"layer {i} of the model's cache is a {type(layer).__name__}, and a generator "
                "holds only the keys and values of attention: use tallow.compile_methods"
            )
    return cache


class Step(torch.nn.Module):
    """Its arguments are those that docs/generation.md gives for a generator's functions."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self._accepted = frozenset(inspect.signature(model.forward).parameters)
        if self._accepted.isdisjoint(("cache", "past_key_values")):
            raise CompileError(f"the {type(model).__name__} takes no cache of keys and values")

    def forward(
        self,
        tokens: torch.Tensor,
        past: torch.Tensor,
        lengths: torch.Tensor,
        slots: torch.Tensor,
        source: torch.Tensor | None = None,
        source_mask: torch.Tensor | None = None,
        source_lengths: torch.Tensor | None = None,
    ) -> torch.Tensor:
        # Comparing sizes tells the tracer that they are one.
        rows = (x for x in (lengths, slots, source, source_mask, source_lengths) if x is not None)
        if any(x.shape[0] != tokens.shape[0] for x in rows) or (
            source is not None and source_mask is not None and source_mask.shape != source.shape
        ):
            raise ValueError("the arguments are for different batches")
        count, padded = tokens.shape[1], past.shape[0] + tokens.shape[1]
        mask = torch.arange(padded, device="cpu") >= padded - lengths[:, None]
        positions = torch.arange(count, device="cpu") + (lengths[:, None] - count)
        cache = _new_cache(self.model.config, slots, lengths, past.shape[0])
        given: dict[str, Any] = {"input_ids": tokens}
        offered = {"attention_mask": mask.long(), "position_ids": positions}
        if source is not None:
            cross = _new_cache(self.model.config, slots, source_lengths, None)
            cache = cache_utils.EncoderDecoderCache(cache, cross)
            given = {"decoder_input_ids": tokens, self.model.main_input_name: source}
            offered = {f"decoder_{name}": x for name, x in offered.items()}
            given |= {} if source_mask is None else {"attention_mask": source_mask.long()}
        others = {"logits_to_keep": 1, "use_cache": True, "return_dict": True}
        others["cache" if "cache" in self._accepted else "past_key_values"] = cache
        given |= {name: x for name, x in (offered | others).items() if name in self._accepted}
        logits: torch.Tensor = self.model(**given).logits
        return logits[:, -1].float()
