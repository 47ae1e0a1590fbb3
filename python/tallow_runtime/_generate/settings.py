"""Merges a generation config with a call's keywords, and turns them into the runtime's options."""

import math
import numbers
from collections.abc import Callable, Mapping
from typing import Any

from tallow_runtime.errors import ArgumentError

# With Transformers' defaults.
_SUPPORTED = {
    **dict.fromkeys("max_length max_new_tokens min_length min_new_tokens max_time".split()),
    **dict.fromkeys("bos_token_id eos_token_id pad_token_id decoder_start_token_id".split()),
    **dict.fromkeys("forced_bos_token_id forced_eos_token_id bad_words_ids".split()),
    **dict.fromkeys("suppress_tokens begin_suppress_tokens no_repeat_ngram_size".split()),
    **dict.fromkeys("do_sample temperature top_p min_p repetition_penalty seed".split()),
    **dict.fromkeys("return_dict_in_generate output_scores output_logits use_cache".split()),
    **dict.fromkeys("num_return_sequences streamer stopping_criteria".split()),
    "top_k": 50,
}
# Those that would change the result, with the values that turn them off, as None also does.
_UNSUPPORTED = {
    **dict.fromkeys(
        "num_beams num_beam_groups guidance_scale encoder_repetition_penalty".split(), 1
    ),
    **dict.fromkeys("penalty_alpha encoder_no_repeat_ngram_size".split(), 0),
    **dict.fromkeys("stop_strings sequence_bias exponential_decay_length_penalty".split()),
    **dict.fromkeys("watermarking_config dola_layers constraints force_words_ids".split()),
    **dict.fromkeys("renormalize_logits remove_invalid_values token_healing".split(), False),
    **dict.fromkeys("output_attentions output_hidden_states return_timestamps".split(), False),
    **dict.fromkeys("logprob_threshold no_speech_threshold compression_ratio_threshold".split()),
}
_UNSUPPORTED_SAMPLING = {"typical_p": 1, "epsilon_cutoff": 0, "eta_cutoff": 0, "top_h": None}
# These matter only to what is refused anyway, so a generation config may have any value.
_IDLE = {"length_penalty": 1, "early_stopping": False, "synced_gpus": False, "logits_processor": []}

_DEFAULT_NEW_TOKENS = 20
_INT64_MAX = 2**63 - 1


def config_entries(config: Any) -> dict[str, Any]:
    """What a `GenerationConfig` or a dict sets."""
    entries = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(entries, Mapping):
        raise ArgumentError(f"`generation_config` must be a GenerationConfig, not {config!r}")
    return {name: value for name, value in entries.items() if value is not None}


def _is_off(value: Any, off: Any) -> bool:
    return value is None or (isinstance(value, int | float | list) and value == off)


class Settings:
    """Refuses, by name, whatever it would not carry out."""

    def __init__(
        self, config: Mapping[str, Any], given: Mapping[str, Any], others: frozenset[str]
    ) -> None:
        """`others` are further keywords, which the caller carries out."""
        self.given, self.values = given, _SUPPORTED | dict(config) | dict(given)
        offs = _UNSUPPORTED | _UNSUPPORTED_SAMPLING | _IDLE
        for name, value in given.items():
            if name not in _SUPPORTED and name not in others and not _is_off(value, offs.get(name)):
                raise ArgumentError(f"`generate` does not support `{name}`")
        for name in _UNSUPPORTED | (_UNSUPPORTED_SAMPLING if self["do_sample"] else {}):
            if not _is_off(self[name], offs[name]):
                raise ArgumentError(
                    f"the generation config has {name}={self[name]!r}, which `generate` does not "
                    f"support: pass {name}={offs[name]!r} to do without it"
                )

    def __getitem__(self, name: str) -> Any:
        return self.values.get(name)

    def count(self, name: str, least: int = 0) -> int | None:
        value = self[name]
        value = value.item() if hasattr(value, "shape") and math.prod(value.shape) == 1 else value
        if value is None:
            return None
        if not isinstance(value, numbers.Integral) or isinstance(value, bool) or value < least:
            raise ArgumentError(f"`{name}` must be an integer from {least} up, not {value!r}")
        return min(int(value), _INT64_MAX)

    def real(self, name: str, *, is_fraction: bool = False) -> float:
        """0 if it is not set."""
        value = self[name]
        if value is None:
            return 0
        is_real = isinstance(value, numbers.Real) and not isinstance(value, bool)
        if not (is_real and (0 <= value <= 1 if is_fraction else 0 < value < math.inf)):
            expected = "from 0 to 1" if is_fraction else "above 0"
            raise ArgumentError(f"`{name}` must be a number {expected}, not {value!r}")
        return max(float(value), math.ulp(0))

    def ids(self, name: str, value: Any = None) -> list[int]:
        """For an id or a list of them: the setting, or else `value`, which is a part of it."""
        value = self[name] if value is None else value
        value = value.tolist() if hasattr(value, "tolist") else value
        ids = [] if value is None else list(value) if isinstance(value, list | tuple) else [value]
        if not all(isinstance(x, numbers.Integral) and abs(int(x)) <= _INT64_MAX for x in ids):
            raise ArgumentError(f"`{name}` must be made of token ids, not {value!r}")
        return list(map(int, ids))

    def pad_token(self) -> int:
        return [*self.ids("pad_token_id"), *self.ids("eos_token_id"), 0][0]

    def new_tokens(self, width: int, position_limit: int | None) -> tuple[int, bool]:
        """The most for prompts that are padded to that width, and whether the call asked for it."""
        if (count := self.count("max_new_tokens", 1)) is not None:
            return count, self.given.get("max_new_tokens") is not None
        if (length := self.count("max_length", 1)) is None:
            length = min(width + _DEFAULT_NEW_TOKENS, position_limit or _INT64_MAX)
        if length <= width:
            raise ArgumentError(
                f"the prompt has {width} tokens, and `max_length` is {length}: set `max_new_tokens`"
            )
        return length - width, self.given.get("max_length") is not None

    def options(self, width: int, new_tokens: int) -> dict[str, Any]:
        """The fields of TallowGenerateOptions."""
        least = self.count("min_new_tokens")
        if least is None:
            least = max((self.count("min_length") or 0) - width, 0)
        if not isinstance(self["bad_words_ids"], list | tuple | None):
            raise ArgumentError("`bad_words_ids` must be a list of lists of token ids")
        ends = self.ids("eos_token_id")
        words = [self.ids("bad_words_ids", word) for word in self["bad_words_ids"] or ()]
        options = {
            "max_new_tokens": new_tokens,
            "min_new_tokens": least,
            "end_tokens": ends,
            "repetition_penalty": self.real("repetition_penalty"),
            "no_repeat_ngram_size": self.count("no_repeat_ngram_size") or 0,
            "bad_words": [x for w in words if len(w) != 1 or w[0] not in ends for x in (*w, -1)],
            "forced": self.ids("forced_bos_token_id")[:1] if width == 1 else [],
            "forced_last": self.ids("forced_eos_token_id"),
            "suppressed": self.ids("suppress_tokens"),
            "suppressed_first": self.ids("begin_suppress_tokens"),
        }
        if self["do_sample"]:
            options["temperature"] = self.real("temperature") or 1.0
            options["top_k"] = self.count("top_k") or 0
            options |= {name: self.real(name, is_fraction=True) for name in ("top_p", "min_p")}
        return options

    def seeds(self, count: int, draw: Callable[[int], list[int]]) -> list[int]:
        if not self["do_sample"]:
            return [0] * count
        if (seed := self.count("seed")) is not None:
            return [seed + i for i in range(count)]
        return draw(count)
