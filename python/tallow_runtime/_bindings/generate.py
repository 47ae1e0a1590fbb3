"""Binds include/tallow/generate.h."""

import ctypes
import enum
import functools
from collections.abc import Callable, Sequence
from ctypes import POINTER, c_bool, c_double, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any, NamedTuple

import numpy as np

from tallow_runtime._bindings import abi, callbacks, dlpack, lifetimes, runtime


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
        ("source", POINTER(dlpack.Tensor)),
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
        ("tokens_only", c_int64),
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
    return abi.open_library(runtime.LIBRARY_PATH, _PROTOTYPES)


class Prompt(NamedTuple):
    """A TallowSequence. The mask is dense, and the source is in the encoder's dtype."""

    tokens: Sequence[int]
    seed: int = 0
    source: dlpack.Array | None = None
    source_mask: dlpack.Array | None = None


class Cache:
    """A TallowGenerator. `thread_count` is asked before each call, and again at each token."""

    def __init__(self, module: runtime.Module, thread_count: Callable[[], int]) -> None:
        self._thread_count = thread_count
        self._handle = handle = c_void_p()
        self._owner = lifetimes.owner(handle, _library().tallow_generator_free)
        runtime.check(_library().tallow_generator_create(module.handle, handle))
        info = _library().tallow_generator_info(handle).contents
        self.max_length: int = info.max_length
        self.max_batch: int = info.max_batch
        self.vocabulary_size: int = info.vocabulary_size
        self.source = runtime.Port.read(info.source[0]) if info.source else None

    def reset(self) -> None:
        runtime.check(_library().tallow_generator_reset(self._handle))

    def copy_scores(self, scores: Any) -> dlpack.Array:
        """For one of an event's arrays."""
        return np.ctypeslib.as_array(scores, (self.vocabulary_size,)).copy()

    def generate(
        self,
        prompts: Sequence[Prompt],
        options: dict[str, Any],
        on_token: Callable[[TokenEvent], bool],
    ) -> None:
        """`options` has fields of TallowGenerateOptions. `on_token` says whether to go on."""
        sequences = (_Sequence * len(prompts))()
        for sequence, prompt in zip(sequences, prompts, strict=True):
            sequence.prompt, sequence.seed = _Tokens.of(prompt.tokens), prompt.seed
            if self.source and prompt.source is not None:
                sequence.source = ctypes.pointer(dlpack.describe(prompt.source, self.source.dtype))
            if prompt.source_mask is not None:
                sequence.source_mask = prompt.source_mask.ctypes.data
        relay = callbacks.Relay()

        # This is also where a Ctrl-C gets its chance.
        def answer(_: None) -> None:
            goes_on = not relay.event or on_token(TokenEvent.from_address(relay.event))
            self._thread_count()  # `tallow` stops a daemon thread there when Python exits.
            relay.next_step = _NextStep.GO_ON if goes_on else _NextStep.END_SEQUENCE

        with callbacks.Guarded(answer) as generator:
            given = _Options(
                **{
                    name: _Tokens.of(x) if isinstance(x, list) else x for name, x in options.items()
                },
                on_token=ctypes.cast(_library().tallow_relay_token, c_void_p),
                on_chunk=ctypes.cast(_library().tallow_relay_chunk, c_void_p),
                user=relay.connect(generator),
                threads=self._thread_count(),
            )
            arguments = sequences, len(prompts), ctypes.byref(given), ctypes.sizeof(given)
            status = _library().tallow_generate_sized(self._handle, *arguments)
        runtime.check(status)
