"""Transcription, for models whose decoder is prompted with a language and a task.

The generation config has the tokens for those. Transformers leaves the prompt and the end token out
of such a model's result.
"""

import itertools
from typing import Any

import numpy as np

from tallow_runtime._bindings.dlpack import Array
from tallow_runtime._bindings.generate import Cache, Prompt, TokenEvent
from tallow_runtime._generate.inputs import Batch, as_array, start_tokens, token_ids, with_tokens
from tallow_runtime._generate.settings import Settings
from tallow_runtime.errors import ArgumentError, ExecutionError

KEYWORDS = frozenset({"language", "task", "prompt_ids"})


def padded_features(inputs: Any, name: str, frames: int) -> Any:
    features = None if inputs is None else as_array(name, inputs)
    if features is None or features.ndim != 3:
        return features
    if features.shape[2] > frames:
        raise ArgumentError(
            f"`{name}` has {features.shape[2]} frames, and a generator takes at most {frames}: "
            "cut the audio into pieces"
        )
    return np.pad(features, [(0, 0), (0, 0), (0, frames - features.shape[2])])


def _language_token(language: Any, tokens: dict[str, int]) -> int:
    code = str(language).lower()
    if (token := tokens.get(code, tokens.get(f"<|{code}|>"))) is None:
        raise ArgumentError(f"the model does not know the `language` {language!r}: give its code")
    return token


def _detect_languages(cache: Cache, batch: Batch, tokens: dict[str, int]) -> list[int]:
    """The encoder's work stays in the cache for the transcription."""
    found: list[int] = []

    def keep(event: TokenEvent) -> bool:
        found.append(max(sorted(tokens.values()), key=event.logits.__getitem__))
        return True

    cache.generate(batch.prompts, {"max_new_tokens": 1}, keep)
    return found


def _task_tokens(settings: Settings) -> list[int | None]:
    """Those after the start token. The first is the language, or None for one yet to be found."""
    language, task, tasks = settings["language"], settings["task"], settings["task_to_id"] or {}
    if language is None and task is None:
        return [token for _, token in settings["forced_decoder_ids"] or ()] or [None]
    if settings["is_multilingual"] is False or not settings["lang_to_id"]:
        raise ArgumentError("the model knows one language, so it takes no `language` or `task`")
    if (task := task or "transcribe") not in tasks:
        raise ArgumentError(f"`task` must be one of {list(tasks)}, not {task!r}")
    return [None, tasks[task]]


def speech_batch(cache: Cache, sources: list[Prompt], settings: Settings) -> Batch:
    if settings["decoder_input_ids"] is not None:
        return with_tokens(sources, token_ids("decoder_input_ids", settings["decoder_input_ids"]))
    starts, known = start_tokens(settings, len(sources)), settings["lang_to_id"] or {}
    first, *others = _task_tokens(settings)
    languages: list[Any] = [first] * len(sources)
    if (named := settings["language"]) is not None:
        names = named if isinstance(named, list | tuple) else [named] * len(sources)
        languages = [_language_token(name, known) for name in names]
    elif first is None and known:
        languages = _detect_languages(cache, with_tokens(sources, starts), known)
    if len(languages) != len(sources):
        raise ArgumentError(f"`language` has {len(languages)} names for {len(sources)} recordings")
    if settings["no_timestamps_token_id"] not in (first, *others)[-1:]:
        others.append(settings["no_timestamps_token_id"])
    rows = [
        [x for x in (*settings.ids("prompt_ids"), start, language, *others) if x is not None]
        for start, language in zip(starts[:, 0].tolist(), languages, strict=True)
    ]
    return with_tokens(sources, np.array(rows, np.int64))


def adjust_settings(settings: Settings, width: int, position_limit: int) -> None:
    """There a temperature asks for sampling, and `max_length` leaves the prompt out."""
    if settings.given.get("do_sample") and not settings.given.get("temperature"):
        raise ArgumentError("a speech model samples if it has a `temperature`, not for `do_sample`")
    settings.values["do_sample"] = bool(settings.given.get("temperature"))
    length = (settings.count("max_length", 1) or 20) + min(width, position_limit // 2 - 1)
    settings.values["max_length"] = min(length, position_limit)


def transcripts(new_tokens: list[list[int]], settings: Settings) -> Array:
    """Transformers drops the end token only if there is just one."""
    end, last_plain = settings["eos_token_id"], settings["no_timestamps_token_id"]
    rows = [row[:-1] if isinstance(end, int) and row[-1] == end else row for row in new_tokens]
    pairs = (pair for row in rows for pair in itertools.pairwise(row))
    if last_plain is not None and any(min(pair) > last_plain for pair in pairs):
        raise ExecutionError(
            "the model cut the audio into segments with timestamps, which `generate` does not "
            "follow: pass them as `suppress_tokens`, or pass return_dict_in_generate=True"
        )
    width, pad = max(map(len, rows)), settings.pad_token()
    padded = [row + [pad] * (width - len(row)) for row in rows]
    return np.array(padded, np.int64)
