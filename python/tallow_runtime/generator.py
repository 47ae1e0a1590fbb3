"""What `load` gives for a saved generator. `tallow.Generator` adapts it to PyTorch."""

import copy
import random
from collections.abc import Callable
from typing import Any, Self

from tallow_runtime._bindings import runtime
from tallow_runtime._bindings.dlpack import Array
from tallow_runtime._bindings.generate import Cache
from tallow_runtime._call import arrays
from tallow_runtime._call.nesting import Record
from tallow_runtime._generate import inputs, speech
from tallow_runtime._generate.outputs import Collector
from tallow_runtime._generate.settings import Settings, config_entries
from tallow_runtime.errors import ArgumentError

_DECODER_KEYWORDS = frozenset({"decoder_input_ids", "decoder_attention_mask"})


def is_generator(module: runtime.Module) -> bool:
    return "generator" in module.interfaces.get("step", {})


class Generator:
    """Generates tokens as the model's `generate` does. It has a KV cache of its own.

    Calls on one generator take turns, and `new_context` gives another.
    """

    def __init__(self, module: runtime.Module, thread_count: Callable[[], int]) -> None:
        self._module, self._thread_count = module, thread_count
        self._cache = Cache(module, thread_count)
        self._description: dict[str, Any] = module.interfaces["step"]["generator"]
        self._config: dict[str, Any] = copy.deepcopy(self._description["generation_config"])

    @property
    def max_length(self) -> int:
        """The most tokens in a prompt and its continuation together."""
        return self._cache.max_length

    @property
    def max_batch(self) -> int:
        return self._cache.max_batch

    @property
    def is_encoder_decoder(self) -> bool:
        return self._cache.source is not None

    @property
    def generation_config(self) -> dict[str, Any]:
        """The defaults of `generate`."""
        return self._config

    def generate(self, inputs: Any = None, generation_config: Any = None, **kwargs: Any) -> Any:
        """Takes Transformers' arguments, and gives its result. docs/generation.md lists them.

        An argument that it would not carry out raises `ArgumentError`.
        """
        name, transcribes = self._description["input_name"], self._description["transcribes"]
        if inputs is not None and kwargs.get(name) is not None:
            raise ArgumentError(f"`generate` got both `inputs` and `{name}`")
        inputs = kwargs.pop(name, None) if inputs is None else inputs
        keywords = frozenset({"attention_mask"}) | (speech.KEYWORDS if transcribes else set())
        keywords |= _DECODER_KEYWORDS if self.is_encoder_decoder else set()
        config = self.generation_config | config_entries(generation_config or {})
        settings = Settings(config, kwargs, keywords)
        batch = self._repeat(self._read_inputs(inputs, settings), settings)
        width, limit = batch.ids.shape[1], self._description["position_limit"]
        if transcribes:
            speech.adjust_settings(settings, width, limit)
        new_tokens, was_asked_for = settings.new_tokens(width, limit)
        room = max(self.max_length - max(len(x.tokens) for x in batch.prompts), 1)
        options = settings.options(width, new_tokens if was_asked_for else min(new_tokens, room))
        is_cut = options["max_new_tokens"] < new_tokens
        options["forced_last"] *= not is_cut
        seeds = settings.seeds(len(batch.prompts), self._draw_seeds)
        prompts = [x._replace(seed=seed) for x, seed in zip(batch.prompts, seeds, strict=True)]

        with Collector(self._cache, batch.ids, settings, self._export) as collector:
            options["tokens_only"] = not collector.keeps_arrays
            self._cache.generate(prompts, options, collector.on_token)
        unfinished = (x for x in collector.new_tokens if x[-1] not in options["end_tokens"])
        if is_cut and any(len(x) == room for x in unfinished):
            raise ArgumentError(
                f"a sequence has not ended within the generator's max_length={self.max_length}, "
                f"and the generation config allows {new_tokens} tokens: pass max_new_tokens={room}"
            )
        if settings["return_dict_in_generate"]:
            return self._record(collector.result())
        if transcribes:
            return self._export(speech.transcripts(collector.new_tokens, settings))
        return collector.result()["sequences"]

    # `tallow.Generator` replaces these three with PyTorch's and Transformers' own.

    def _export(self, array: Array) -> Any:
        return array

    def _record(self, fields: dict[str, Any]) -> Any:
        return Record(fields)

    def _draw_seeds(self, count: int) -> list[int]:
        return [random.getrandbits(63) for _ in range(count)]

    def _read_inputs(self, given: Any, settings: Settings) -> inputs.Batch:
        source, name = self._cache.source, self._description["input_name"]
        if source is None:
            return inputs.decoder_batch(given, settings)
        if self._description["transcribes"]:
            given = speech.padded_features(given, name, source.shape[-1])
            sources = inputs.split_sources(given, source, name, settings)
            return speech.speech_batch(self._cache, sources, settings)
        mask = settings["attention_mask"] if arrays.is_floating(source.dtype) else None
        if mask is not None and not inputs.as_array("attention_mask", mask).all():
            raise ArgumentError(f"`generate` does not support an `attention_mask` for `{name}`")
        sources = inputs.split_sources(given, source, name, settings)
        return inputs.encoder_decoder_batch(sources, settings)

    def _repeat(self, batch: inputs.Batch, settings: Settings) -> inputs.Batch:
        count = settings.count("num_return_sequences", 1) or 1
        if len(batch.prompts) * count > self.max_batch:
            raise ArgumentError(
                f"the batch has {len(batch.prompts) * count} sequences, but the generator was "
                f"compiled with max_batch={self.max_batch}"
            )
        if count > 1 and not (settings["do_sample"] or settings.given.get("temperature")):
            raise ArgumentError("`num_return_sequences` above 1 needs do_sample=True")
        prompts = [prompt for prompt in batch.prompts for _ in range(count)]
        return inputs.Batch(batch.ids.repeat(count, 0), prompts)

    def reset(self) -> None:
        """Forgets the sequences in the cache, and gives its memory back."""
        self._cache.reset()

    def new_context(self) -> Self:
        """The same code and weights with an empty cache, so that both can generate at once."""
        other = object.__new__(type(self))
        cache = Cache(self._module, self._thread_count)
        vars(other).update(vars(self), _cache=cache, _config=dict(self._config))
        return other

    def __deepcopy__(self, _memo: object = None) -> Self:
        return self.new_context()

    __copy__ = __deepcopy__
