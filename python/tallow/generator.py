"""What `compile_generator` gives, and `load` for a saved one."""

import copy
import functools
import json
import os
import weakref
from pathlib import Path
from typing import Any

import torch

from tallow._bindings import abi, runtime
from tallow._call.description import describe_module
from tallow._call.origin import CPU
from tallow._call.watch import Watch
from tallow._pretrained import Pretrained, named_as
from tallow._serialize import saving
from tallow._serialize.origin_json import read_origin
from tallow._torch import recording_function
from tallow.errors import ArgumentError, FileError
from tallow_runtime._bindings.dlpack import Array
from tallow_runtime._generate.settings import config_entries
from tallow_runtime.generator import Generator as _ArrayGenerator


def stored_config(config: Any) -> dict[str, Any]:
    """The entries of a generation config, as JSON has them."""
    entries: dict[str, Any] = json.loads(json.dumps(config_entries(config), default=repr))
    return {name: x for name, x in entries.items() if name != "transformers_version"}


class _GenerationConfig(dict[str, Any]):
    """Pipelines ask this of a model's."""

    def to_diff_dict(self) -> dict[str, Any]:
        return dict(self)


class Generator(_ArrayGenerator, Pretrained):
    """Generates tokens as the model's `generate` does. It has a KV cache of its own.

    Calls on one generator take turns, and `new_context` gives another.
    """

    _module: runtime.Module
    device = CPU  # of the tensors that it gives

    def __new__(cls, module: runtime.Module, *_: Any, **__: Any) -> "Generator":
        origin = read_origin(module.interfaces["step"]["generator"].get("origin"))
        return object.__new__(named_as(cls, origin.architecture))

    def __init__(
        self,
        module: runtime.Module,
        builds: saving.Builds = list,
        watch: Watch | None = None,
        model: Any = None,
        folder: Path | None = None,
    ) -> None:
        super().__init__(module, runtime.thread_count)
        self._folder, self._builds, self._watch = folder, builds, watch
        self._model = None if model is None else weakref.ref(model)
        self._origin = read_origin(self._description.get("origin"))
        self._adopt(self._origin)

    @property
    def config(self) -> Any:
        """The model's config."""
        if self._model and (model := self._model()) is not None:
            return model.config
        if not self._origin.config:
            raise AttributeError("it was saved without a config", name="config", obj=self)
        return self._origin.config()

    @property
    def dtype(self) -> torch.dtype:
        """The model's."""
        return self._origin.dtype or torch.float32

    def can_generate(self) -> bool:
        """Transformers' pipelines ask."""
        return True

    @functools.cached_property
    def tokenizer(self) -> Any:
        """The tokenizer or processor that it was saved with, or None. It may be assigned."""
        if not self._folder or not (self._folder / "tokenizer_config.json").exists():
            return None
        import transformers as hf

        auto = hf.AutoProcessor if self._description["transcribes"] else hf.AutoTokenizer
        return auto.from_pretrained(self._folder)

    @property
    def generation_config(self) -> dict[str, Any]:
        """The defaults of `generate`. They are the model's own for as long as that exists."""
        if self._model and (model := self._model()) is not None:
            self._config = config_entries(model.generation_config)
        if not isinstance(self._config, _GenerationConfig):
            self._config = _GenerationConfig(self._config)
        return self._config

    def generate(self, inputs: Any = None, generation_config: Any = None, **kwargs: Any) -> Any:
        """Takes Transformers' arguments, and gives its result. docs/generation.md lists them.

        An argument that it would not carry out raises `ArgumentError`.
        """
        if self._watch:
            self._watch.check()
        given = {name: _on_cpu(name, value) for name, value in kwargs.items()}
        if self._description["transcribes"] and "language" in given:
            given["language"] = _language_codes(given["language"])
        with recording_function("tallow::generate"):
            return super().generate(_on_cpu("inputs", inputs), generation_config, **given)

    def __repr__(self) -> str:
        limits = f"max_length={self.max_length}, max_batch={self.max_batch}"
        return f"Generator({limits}) {describe_module(self._module)}"

    def _export(self, array: Array) -> torch.Tensor:
        return torch.from_numpy(array)

    def _record(self, fields: dict[str, Any]) -> Any:
        from transformers import generation

        if self.is_encoder_decoder:
            return generation.GenerateEncoderDecoderOutput(**fields)
        return generation.GenerateDecoderOnlyOutput(**fields)

    def _draw_seeds(self, count: int) -> list[int]:
        """`torch.manual_seed` sets them."""
        return torch.empty(count, dtype=torch.int64, device="cpu").random_().tolist()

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


def _on_cpu(name: str, value: Any) -> Any:
    """Makes a tensor one that DLPack can carry."""
    if not isinstance(value, torch.Tensor):
        return value
    if value.is_meta or value.layout is not torch.strided:
        raise ArgumentError(f"`{name}` must be a dense tensor with values")
    return abi.dense_weight(value)


def _language_codes(language: Any) -> Any:
    """Transformers also takes a language by its name in English."""
    if isinstance(language, list | tuple):
        return list(map(_language_codes, language))
    if not isinstance(language, str) or len(language.strip("<|>")) <= 2:
        return language
    from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

    return TO_LANGUAGE_CODE.get(language.lower(), language)


def _unpickle(files: dict[str, bytes]) -> Generator:
    """Pickles name this function, so it must stay where it is."""
    return Generator(saving.open_files(files))
