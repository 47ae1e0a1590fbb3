"""Compiles a Transformers model into a `Generator`."""

import contextlib
import copy
import inspect
import math
import numbers
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from tallow._bindings import abi, lifetimes, runtime
from tallow._bindings.compiler import Cpus, is_gpu, pipeline_for
from tallow._bindings.tuning import Tuning
from tallow._call.origin import Origin
from tallow._compile import driver, tuning
from tallow._compile.retrace import watch_model
from tallow._progress import progress_bar
from tallow._serialize import saving
from tallow._serialize.filling import fill
from tallow._serialize.origin_json import describe_origin
from tallow._serialize.stored import Checkpoint, Scratch
from tallow.checkpoint import meta_parameters
from tallow.errors import ArgumentError, CompileError
from tallow.generator import Generator, stored_config
from tallow.gguf_model import is_gguf, model_and_tokenizer

_MOST = {"max_length": 1 << 24, "max_batch": 1 << 12}


@progress_bar()
def compile_generator(
    model: Any,
    *,
    max_length: int,
    max_batch: int = 1,
    target: str = "cpu",
    cpu: str | Sequence[str] | None = None,
    triple: str | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    source_shape: Sequence[int] | None = None,
    tune: bool | float = False,
) -> Generator:
    """Compiles a Transformers model that can `generate`, for all prompts up to the limits.

    `max_length` bounds a prompt and its continuation together, and also an encoder's tokens. A
    model on the meta device takes its weights from `checkpoint`, as for `compile_checkpoint`.
    Either may be the path of a .gguf file, whose tokenizer the generator then has.
    `source_shape` is that of one input to an encoder that takes images or other features, where
    the model's config does not tell it. `tune` times a prompt and a step of decoding. The other
    options are as for `compile`.
    """
    seconds = tuning.budget(tune)
    is_file = is_gguf(model) and checkpoint is None
    if not is_file:
        _check_model(model)
    for (name, most), value in zip(_MOST.items(), (max_length, max_batch), strict=True):
        if not isinstance(value, numbers.Integral) or value is True or not 0 < int(value) <= most:
            raise ArgumentError(f"`{name}` must be an integer from 1 to {most}, not {value!r}")
    if is_file or (checkpoint and is_gguf(checkpoint)):
        like = None if is_file else _with_real_buffers(model)
        loaded, tokenizer = model_and_tokenizer(checkpoint or model, like=like)
        options: Any = {
            "target": target,
            "cpu": cpu,
            "triple": triple,
            "source_shape": source_shape,
            "tune": tune,
        }
        generator = compile_generator(loaded, max_length=max_length, max_batch=max_batch, **options)
        generator.tokenizer = tokenizer
        del loaded
        lifetimes.release_garbage()
        return generator
    if checkpoint is None and any(x.is_meta for x in model.parameters()):
        raise ArgumentError("the model is on the meta device, so it needs a `checkpoint`")
    from tallow.importer.generation import Limits, import_generator, typical_calls

    limits, source = Limits(int(max_length), int(max_batch)), _example_source(model, source_shape)
    pipeline, cpus = pipeline_for(target), Cpus(cpu, triple)

    def trace(model: Any, _: None = None) -> Any:
        return import_generator(model, limits, source, for_gpu=is_gpu(target))

    def interfaces(imported: Any) -> dict[str, Any]:
        return saving.with_interfaces(generator_interfaces(model, limits, imported))

    def program(imported: Any) -> tuple[Any, ...]:
        calls = typical_calls(limits, source) if seconds else []
        plan = Tuning(seconds, calls, interfaces(imported)["interfaces"]) if seconds else None
        return imported.text.encode(), imported.weights, pipeline, cpus, plan

    if checkpoint is None:
        imported = trace(model)
        module, builds = driver.load(*program(imported))
        watch = watch_model(imported, model, None, trace)
        return Generator(module.share(**interfaces(imported)), builds, watch, model)

    # The weights go to a file on the checkpoint's disk, since the temporary folder may be memory.
    stored = Checkpoint(checkpoint)
    with _folder_near(stored.folder) as folder:
        scratch = Scratch(Path(folder))
        imported = trace(fill(_with_real_buffers(model), stored, "", (), scratch))
        with driver.native_code(*program(imported)) as code:
            contents = code.path, code.weights, interfaces(imported), code.builds
            path = abi.encode_path(folder, "folder")
            saving.save_code(*contents, path, stored.handle, lambda *_: scratch.release_pages())
        return Generator(runtime.Module.from_folder(folder, skip_weights_checksum=True))


def generator_interfaces(model: Any, limits: Any, imported: Any) -> Any:
    """Those of an imported generator, with the description that makes its module one."""
    description = _describe(model) | vars(limits) | {"is_ragged": imported.is_ragged}
    imported.interfaces["step"]["generator"] = description
    return imported.interfaces


def _folder_near(place: Path) -> tempfile.TemporaryDirectory[str]:
    is_writable = os.access(place, os.W_OK)
    return tempfile.TemporaryDirectory(prefix=".tallow-", dir=place if is_writable else None)


def _transcribes(model: Any) -> bool:
    return {"language", "task"} <= inspect.signature(model.generate).parameters.keys()


def _check_model(model: Any) -> None:
    kind = type(model).__name__
    if not getattr(model, "can_generate", bool)():
        raise ArgumentError(
            f"`model` must be a Transformers model that can generate, such as one from "
            f"AutoModelForCausalLM or AutoModelForSeq2SeqLM, or a .gguf file, and not a {kind}"
        )
    owner = next(x for x in type(model).__mro__ if "generate" in vars(x))
    if owner.__name__ != "GenerationMixin" and not _transcribes(model):
        raise CompileError(f"the {kind} has a `generate` of its own, which Tallow cannot follow")
    if not getattr(model.config.get_text_config(decoder=True), "is_causal", True):
        raise CompileError(f"the {kind} attends to later tokens, so it cannot use a KV cache")


def _example_source(model: Any, shape: Sequence[int] | None) -> torch.Tensor | None:
    config, name = model.config, model.main_input_name
    takes_features = config.is_encoder_decoder and name != "input_ids"
    if shape is not None and not takes_features:
        raise ArgumentError("`source_shape` is for an encoder that takes other things than tokens")
    if not takes_features:
        return torch.empty(1, 0, dtype=torch.int64) if config.is_encoder_decoder else None
    if shape is None and _transcribes(model):
        strides = (
            x.stride[0] for x in model.get_encoder().modules() if isinstance(x, torch.nn.Conv1d)
        )
        shape = config.num_mel_bins, config.max_source_positions * math.prod(strides)
    encoder = getattr(config, "encoder", config)
    if shape is None and isinstance(
        side := getattr(encoder, "image_size", None), int | list | tuple
    ):
        shape = (
            getattr(encoder, "num_channels", 3),
            *((side, side) if isinstance(side, int) else side),
        )
    if not isinstance(shape, Sequence) or not all(isinstance(n, int) and n > 0 for n in shape):
        raise ArgumentError(f"pass the sizes of one `{name}`, without the batch, as `source_shape`")
    return torch.empty(1, *shape, dtype=model.dtype, device="meta")


def _describe(model: Any) -> dict[str, Any]:
    """The part of a generator's description that needs no trace."""

    def count_ids(part: Any) -> int:
        with contextlib.suppress(AttributeError, NotImplementedError):
            table = part.get_input_embeddings()  # Reading a quantised weight would decode it.
            return int((getattr(table, "weight_quantized", None) or table.weight).shape[0])
        return int(part.config.get_text_config().vocab_size)

    config, has_encoder = model.config, model.config.is_encoder_decoder
    takes_tokens = has_encoder and model.main_input_name == "input_ids"
    limits = (getattr(config, x, None) for x in ("max_position_embeddings", "max_target_positions"))
    return {
        "input_ids": count_ids(model.get_decoder() if has_encoder else model),
        "source_ids": count_ids(model.get_encoder()) if takes_tokens else 0,
        "input_name": model.main_input_name if has_encoder else "input_ids",
        "transcribes": _transcribes(model),
        "position_limit": next(filter(None, limits), None),
        "generation_config": stored_config(model.generation_config),
        "origin": describe_origin(Origin.of(model)),
    }


def _with_real_buffers(model: Any) -> Any:
    """Buffers that the constructor computes are in no checkpoint, so it may have to run again."""
    saved = model.state_dict().keys()
    lost = [name for name, x in model.named_buffers() if x.is_meta and name not in saved]
    if not lost:
        return model
    with meta_parameters():
        fresh = dict(type(model)(model.config).named_buffers())
    stand_ins = {id(model.get_buffer(name)): fresh[name] for name in lost if name in fresh}
    return copy.deepcopy(model, stand_ins)
