"""What `compile_generator` gives, and `load` for a saved one."""

import copy
import dataclasses
import functools
import json
import os
import weakref
from pathlib import Path
from typing import Any, Self

from tallow._bindings import abi, runtime
from tallow._bindings.generate import Cache
from tallow._call.watch import Watch
from tallow._generate import inputs, speech
from tallow._generate.outputs import Collector
from tallow._generate.settings import Settings, config_entries
from tallow._serialize import saving
from tallow.errors import ArgumentError, FileError

_DECODER_KEYWORDS = frozenset({"decoder_input_ids", "decoder_attention_mask"})


def is_generator(module: runtime.Module) -> bool:
    return "generator" in module.interfaces.get("step", {})


def stored_config(config: Any) -> dict[str, Any]:
    """The entries of a generation config, as JSON has them."""
    entries: dict[str, Any] = json.loads(json.dumps(config_entries(config), default=repr))
    return {name: x for name, x in entries.items() if name != "transformers_version"}


class Generator:
    """Generates tokens as the model's `generate` does. It has a KV cache of its own.

    Calls on one generator take turns, and `new_context` gives another.
    """

    def __init__(
        self,
        module: runtime.Module,
        builds: saving.Builds = list,
        watch: Watch | None = None,
        model: Any = None,
        folder: Path | None = None,
    ) -> None:
        self._folder = folder
        self._module, self._builds, self._watch = module, builds, watch
        self._cache = Cache(module)
        self._description: dict[str, Any] = module.interfaces["step"]["generator"]
        self._config: dict[str, Any] = copy.deepcopy(self._description["generation_config"])
        self._model = None if model is None else weakref.ref(model)

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The tokenizer or processor that it was saved with, or None. It may be assigned."""
        if not self._folder or not (self._folder / "tokenizer_config.json").exists():
            return None
        import transformers as hf

        auto = hf.AutoProcessor if self._description["transcribes"] else hf.AutoTokenizer
        return auto.from_pretrained(self._folder)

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
        """The defaults of `generate`. They are the model's own for as long as that exists."""
        if self._model and (model := self._model()) is not None:
            self._config = config_entries(model.generation_config)
        return self._config

    def generate(self, inputs: Any = None, generation_config: Any = None, **kwargs: Any) -> Any:
        """Takes Transformers' arguments, and gives its result. docs/generation.md lists them.

        An argument that it would not carry out raises `ArgumentError`.
        """
        if self._watch:
            self._watch.check()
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
        pairs = zip(batch.prompts, settings.seeds(len(batch.prompts)), strict=True)
        prompts = [dataclasses.replace(prompt, seed=seed) for prompt, seed in pairs]

        with Collector(self._cache, batch.ids, settings) as collector:
            self._cache.generate(prompts, options, collector.on_token)
        unfinished = (x for x in collector.new_tokens if x[-1] not in options["end_tokens"])
        if is_cut and any(len(x) == room for x in unfinished):
            raise ArgumentError(
                f"a sequence has not ended within the generator's max_length={self.max_length}, "
                f"and the generation config allows {new_tokens} tokens: pass max_new_tokens={room}"
            )
        if transcribes and not settings["return_dict_in_generate"]:
            return speech.transcripts(collector.new_tokens, settings)
        return collector.result()

    def _read_inputs(self, given: Any, settings: Settings) -> inputs.Batch:
        source, name = self._cache.source, self._description["input_name"]
        if source is None:
            return inputs.decoder_batch(given, settings)
        if self._description["transcribes"]:
            given = speech.padded_features(given, name, source.shape[-1])
            sources = inputs.split_sources(given, source, name, settings)
            return speech.speech_batch(self._cache, sources, settings)
        mask = settings["attention_mask"] if source.dtype.is_floating_point else None
        if mask is not None and not inputs.as_tensor("attention_mask", mask).all():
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
        return inputs.Batch(batch.ids.repeat_interleave(count, 0), prompts)

    def reset(self) -> None:
        """Forgets the sequences in the cache, and gives its memory back."""
        self._cache.reset()

    def new_context(self) -> Self:
        """The same code and weights with an empty cache, so that both can generate at once."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _cache=Cache(self._module), _config=dict(self._config))
        return other

    def __deepcopy__(self, _memo: object = None) -> Self:
        return self.new_context()

    __copy__ = __deepcopy__

    def save(self, folder: str | os.PathLike[str], *, tokenizer: Any = None) -> None:
        """Writes it for `tallow.load`, `python -m tallow generate` and C, with an empty cache.

        A Transformers tokenizer or processor is saved in the same folder.
        """
        path = abi.encode_path(folder, "folder")
        tokenizer = self.tokenizer if tokenizer is None else tokenizer
        if tokenizer is not None and not hasattr(tokenizer, "save_pretrained"):
            raise ArgumentError(f"`tokenizer` must be one of Transformers', not {tokenizer!r}")
        if self._watch:
            self._watch.check()
        interfaces = copy.deepcopy(self._module.interfaces)
        interfaces["step"]["generator"]["generation_config"] = stored_config(self.generation_config)
        saving.save_context(
            runtime.Context(self._module), saving.with_interfaces(interfaces), self._builds, path
        )
        try:
            if tokenizer is not None:
                tokenizer.save_pretrained(os.fsdecode(path))
        except OSError as error:
            raise FileError(f"cannot write the tokenizer to {folder}: {error}") from error

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (saving.saved_files(self.save),)


def _unpickle(files: dict[str, bytes]) -> Generator:
    """Pickles name this function, so it must stay where it is."""
    return Generator(saving.open_files(files))
