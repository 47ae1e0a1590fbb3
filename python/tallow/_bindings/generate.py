"""Binds include/tallow/generate.h."""

import ctypes
import enum
import functools
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_bool, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from dataclasses import dataclass
from typing import Any

import torch

from tallow._bindings import abi, callbacks, lifetimes, runtime


class _Tokens(ctypes.Structure):
    _fields_ = (("ids", POINTER(c_int64)), ("count", c_int64))

    @classmethod
    def of(cls, ids: Sequence[int]) -> "_Tokens":
        return cls((c_int64 * len(ids))(*ids), len(ids))


class _Info(ctypes.Structure):
    _fields_ = (
        ("max_length", c_int64),
        ("max_batch", c_int64),
        ("vocabulary_size", c_int64),
        ("source", POINTER(abi.Port)),
    )


class _Sequence(ctypes.Structure):
    _fields_ = (
        ("prompt", _Tokens),
        ("seed", c_uint64),
        ("source", c_void_p),
        ("source_mask", c_void_p),
    )


class TokenEvent(ctypes.Structure):
    _fields_ = (
        ("sequence", c_int64),
        ("token", c_int64),
        ("is_last", c_bool),
        ("logits", POINTER(c_float)),
        ("scores", POINTER(c_float)),
        ("reused", c_int64),
    )


class _Options(ctypes.Structure):
    _fields_ = (
        ("max_new_tokens", c_int64),
        ("min_new_tokens", c_int64),
        ("end_tokens", _Tokens),
        ("repetition_penalty", c_double),
        ("no_repeat_ngram_size", c_int64),
        ("bad_words", _Tokens),
        ("forced", _Tokens),
        ("forced_last", _Tokens),
        ("suppressed", _Tokens),
        ("suppressed_first", _Tokens),
        ("temperature", c_double),
        ("top_k", c_int64),
        ("top_p", c_double),
        ("min_p", c_double),
        ("on_token", c_void_p),
        ("on_chunk", c_void_p),
        ("user", c_void_p),
        ("threads", c_int64),
    )


class _NextStep(enum.IntEnum):
    GO_ON = 0
    END_SEQUENCE = 1


_PROTOTYPES = {
    "tallow_generator_create": (c_int, c_void_p, POINTER(c_void_p)),
    "tallow_generator_free": (None, c_void_p),
    "tallow_generator_reset": (c_int, c_void_p),
    "tallow_generator_info": (POINTER(_Info), c_void_p),
    "tallow_generate_sized": (c_int, c_void_p, c_void_p, c_int64, c_void_p, c_size_t),
}


@functools.cache
def _library() -> ctypes.CDLL:
    return abi.open_library("libTallowRuntime.so", _PROTOTYPES)


@dataclass(frozen=True)
class Prompt:
    """A TallowSequence. The tensors are dense, and on the CPU."""

    tokens: Sequence[int]
    seed: int = 0
    source: torch.Tensor | None = None
    source_mask: torch.Tensor | None = None


class Cache:
    """A TallowGenerator."""

    def __init__(self, module: runtime.Module) -> None:
        self._handle = handle = c_void_p()
        self._owner = lifetimes.owner(handle, _library().tallow_generator_free)
        runtime.check(_library().tallow_generator_create(module.handle, handle))
        info = _library().tallow_generator_info(handle).contents
        self.max_length: int = info.max_length
        self.max_batch: int = info.max_batch
        self.vocabulary_size: int = info.vocabulary_size
        self.source = runtime.TensorInfo.read(info.source[0]) if info.source else None

    def reset(self) -> None:
        runtime.check(_library().tallow_generator_reset(self._handle))

    def copy_scores(self, scores: Any) -> torch.Tensor:
        """For one of an event's arrays."""
        copy = torch.empty(self.vocabulary_size, dtype=torch.float32, device="cpu")
        ctypes.memmove(copy.data_ptr(), scores, copy.nbytes)
        return copy

    def generate(
        self,
        prompts: Sequence[Prompt],
        options: dict[str, Any],
        on_token: Callable[[TokenEvent], bool],
    ) -> None:
        """`options` has fields of TallowGenerateOptions. `on_token` says whether to go on."""
        capsules = [None if x.source is None else torch.to_dlpack(x.source) for x in prompts]
        sequences = (_Sequence * len(prompts))()
        for sequence, prompt, capsule in zip(sequences, prompts, capsules, strict=True):
            sequence.prompt, sequence.seed = _Tokens.of(prompt.tokens), prompt.seed
            sequence.source = capsule and runtime.dl_tensor_in(capsule)
            if prompt.source_mask is not None:
                sequence.source_mask = prompt.source_mask.data_ptr()
        relay = callbacks.Relay()

        # This is also where a Ctrl-C gets its chance.
        def answer(_: None) -> None:
            goes_on = not relay.event or on_token(TokenEvent.from_address(relay.event))
            runtime.thread_count()  # A daemon thread stops there when Python exits.
            relay.next_step = _NextStep.GO_ON if goes_on else _NextStep.END_SEQUENCE

        with callbacks.Guarded(answer) as generator:
            given = _Options(
                **{
                    name: _Tokens.of(x) if isinstance(x, list) else x for name, x in options.items()
                },
                on_token=ctypes.cast(_library().tallow_relay_token, c_void_p),
                on_chunk=ctypes.cast(_library().tallow_relay_chunk, c_void_p),
                user=relay.connect(generator),
                threads=runtime.thread_count(),
            )
            arguments = sequences, len(prompts), ctypes.byref(given), ctypes.sizeof(given)
            status = _library().tallow_generate_sized(self._handle, *arguments)
        runtime.check(status)
