"""Compiles a model of Transformers, from the hub or from a folder, for the command line."""

import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers as hf

from tallow.api import compile
from tallow.errors import ArgumentError
from tallow.generation import compile_generator
from tallow.gguf_model import is_gguf, model_and_tokenizer
from tallow.quantization import quantize

_USUAL_LENGTH, _USUAL_BATCH, _USUAL_SIDE, _USUAL_RATE = 4096, 8, 224, 16000
_AUDIO_INPUTS = frozenset({"input_values", "input_features"})
# Each preprocessor, with the inputs that it makes and the files that show that a model has one.
_PREPROCESSORS = {
    "AutoTokenizer": ({"input_ids"}, ("tokenizer_config.json", "tokenizer.json", "vocab.txt")),
    "AutoImageProcessor": ({"pixel_values"}, ("preprocessor_config.json", "processor_config.json")),
    "AutoFeatureExtractor": (_AUDIO_INPUTS, ("preprocessor_config.json", "processor_config.json")),
}


def usual_length(model: Any) -> int:
    """A generator's `max_length`, if the user names none."""
    config = model.config.get_text_config(decoder=True)
    limits = (getattr(config, x, None) for x in ("max_position_embeddings", "max_target_positions"))
    return min(next(filter(None, limits), _USUAL_LENGTH), _USUAL_LENGTH)


def _model_class(config: Any, name: str | None) -> Any:
    """By default the one that the checkpoint was saved from, and so with its head."""
    if name is not None:
        kind = getattr(hf, name, None)
        is_model = isinstance(kind, type) and issubclass(kind, hf.PreTrainedModel)
        if not (is_model or (kind and name.startswith("AutoModel"))):
            raise ArgumentError(f"Transformers has no model class named {name!r}")
        return kind
    for saved in config.architectures or ():
        if hasattr(hf, saved):
            return getattr(hf, saved)
    is_seq2seq = type(config) in hf.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING
    return hf.AutoModelForSeq2SeqLM if is_seq2seq else hf.AutoModel


def _preprocessors(source: str, model: Any) -> dict[str, Any]:
    """Those that it comes with, by their classes. A speech model's tokenizer decodes its output."""
    parameters = set(inspect.signature(model.forward).parameters)
    if model.can_generate() or parameters & _AUDIO_INPUTS:
        parameters.add("input_ids")

    def has(file: str) -> bool:
        try:
            return hf.utils.cached_file(source, file) is not None
        except OSError:
            return False

    return {
        auto: getattr(hf, auto).from_pretrained(source)
        for auto, (inputs, files) in _PREPROCESSORS.items()
        if inputs & parameters and any(map(has, files))
    }


def _example(model: Any, preprocessors: dict[str, Any]) -> dict[str, Any]:
    """With the keywords that its preprocessors give, so that their results can be passed on."""
    parameters = inspect.signature(model.forward).parameters
    example: dict[str, Any] = {}
    ids = torch.ones(1, 8, dtype=torch.int64)
    if "input_ids" in parameters:
        tokenizer = preprocessors.get("AutoTokenizer")
        names = tokenizer("A text") if tokenizer else ("input_ids", "attention_mask")
        example |= {name: ids.clone() for name in names}
    if "pixel_values" in parameters:
        example |= _image(model.config, preprocessors.get("AutoImageProcessor"))
    if extractor := preprocessors.get("AutoFeatureExtractor"):
        rate = extractor.sampling_rate
        example |= extractor(np.zeros(rate, np.float32), sampling_rate=rate, return_tensors="pt")
    elif "input_values" in parameters:
        example["input_values"] = torch.zeros(1, _USUAL_RATE)
    if model.main_input_name not in example:
        raise ArgumentError(
            f"there is no telling what `{model.main_input_name}` of the {type(model).__name__} "
            "looks like: give tallow.compile an example"
        )
    if "decoder_input_ids" in parameters and model.base_model is model:
        example["decoder_input_ids"] = ids[:, 1:]
    return {name: x.to(model.dtype) if x.is_floating_point() else x for name, x in example.items()}


def _image(config: Any, processor: Any) -> dict[str, Any]:
    vision = getattr(config, "vision_config", config)
    side, channels = getattr(vision, "image_size", _USUAL_SIDE), getattr(vision, "num_channels", 3)
    shape = channels, *((side, side) if isinstance(side, int) else side)
    if processor is None:
        return {"pixel_values": torch.zeros(1, *shape)}
    image = np.zeros(shape, np.uint8)
    return dict(processor(image, input_data_format="channels_first", return_tensors="pt"))


def compile_pretrained(options: Any, **targets: Any) -> None:
    """A model that can generate becomes a generator, and any other takes all the sizes it can."""
    hf.logging.disable_progress_bar()
    source, folder = options.model, Path(options.output)
    if is_gguf(source):
        dtype = getattr(torch, options.dtype or "auto", None)
        model, tokenizer = model_and_tokenizer(source, dtype=dtype)
        preprocessors = {"AutoTokenizer": tokenizer} if tokenizer else {}
    else:
        kind = _model_class(hf.AutoConfig.from_pretrained(source), options.model_class)
        model = kind.from_pretrained(source, dtype=options.dtype or "auto").eval()
        preprocessors = _preprocessors(source, model)
    if not model.can_generate() and (options.max_length, options.max_batch) != (None, None):
        raise ArgumentError("--max-length and --max-batch are for a model that can generate")
    if options.quantize:
        model = quantize(model, options.quantize)
    compiled: Any
    if model.can_generate():
        length = usual_length(model) if options.max_length is None else options.max_length
        batch = _USUAL_BATCH if options.max_batch is None else options.max_batch
        compiled = compile_generator(model, max_length=length, max_batch=batch, **targets)
    else:
        compiled = compile(
            model, (), _example(model, preprocessors), dynamic_shapes=True, **targets
        )
    compiled.save(folder)
    if not (Path(source).exists() and folder.samefile(source)):
        for part in (model.config, *preprocessors.values()):
            part.save_pretrained(folder)
    print(f"{folder}: {compiled!r}")
