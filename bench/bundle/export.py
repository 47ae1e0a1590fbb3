"""Writes each case as IR, with the little data that the GPU's machine cannot make itself."""

import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

import tallow
from bench.bundle.ops import BATCHES, Batch
from bench.bundle.remote.cases import CASES, Case, Function
from bench.bundle.remote.programs import DATA_FILE, IR_FILE
from tallow._bindings import abi
from tallow.generation import generator_interfaces
from tallow.importer import Imported, import_model
from tallow.testing import widen

_PROMPT, _NEW_TOKENS = 8, 12


def _write(folder: Path, imported: Imported, absent: Iterable[str], **data: Any) -> None:
    """The `absent` weights are made on the other side."""
    weights = imported.weights
    data["absent"] = {x: (list(weights[x].shape), weights[x].dtype) for x in absent}
    data["weights"] = {
        k: abi.dense(x).clone() for k, x in weights.items() if k not in data["absent"]
    }
    folder.mkdir(parents=True)
    (folder / IR_FILE).write_text(imported.text)
    torch.save(data, folder / DATA_FILE)


def _import(model: nn.Module, inputs: Iterable[Tensor], shapes: Any = None) -> Imported:
    options = {"keep_layouts": False, "for_gpu": True, "has_tf32": True}
    return import_model(model, tuple(inputs), {}, shapes, **options)


def _untouched(x: Tensor) -> Tensor:
    """Memory that is never written to costs nothing."""
    return torch.empty(x.shape, dtype=x.dtype)


def _export_model(case: Case, folder: Path, is_toy: bool) -> None:
    model, inputs = case.build(torch.device("meta"), is_toy=is_toy)
    model.to_empty(device="cpu")
    shapes = case.dynamic_shapes and case.dynamic_shapes()
    imported = _import(model, map(_untouched, inputs), shapes)
    torch.backends.cuda.matmul.fp32_precision = "none"  # which the case may have changed
    _write(folder, imported, imported.weights.keys() & model.state_dict().keys())


def _record(folder: Path, model: nn.Module, inputs: list[Tensor], labels: list[str]) -> None:
    expected = model(*inputs)
    # f32 is precise enough to judge halves by.
    precise = [
        x.float()
        if y.element_size() == 2
        else x
        if y.is_floating_point() or y.is_complex()
        else None
        for x, y in zip(widen(model)(*widen(inputs)), expected, strict=True)
    ]
    data = {"inputs": inputs, "labels": labels, "expected": expected, "precise": precise}
    _write(folder, _import(model, inputs), (), **data)


def _export_batch(batch: Batch, folder: Path, _is_toy: bool = False) -> None:
    inputs = batch.inputs()

    def results(*given: Tensor) -> list[Tensor]:
        return [x for _, x in batch.apply(dict(zip(inputs, given, strict=True)))]

    labels = [name for name, _ in batch.apply(inputs)]
    _record(folder, Function(results), list(inputs.values()), labels)


def export_probe(folder: Path) -> None:
    _export_batch(Batch({"exp": lambda row: row.exp()}, torch.float32), folder)


class Decoder(NamedTuple):
    """A LLaMA, compiled as a generator. One that is timed has made-up weights and no record."""

    sizes: dict[str, int]
    dtype: torch.dtype = torch.float32
    quantised: Any = None
    is_timed: bool = False


def _llama_sizes(words: int, width: int, hidden: int, layers: int, heads: int) -> dict[str, int]:
    return {
        "vocab_size": words,
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": heads,
        "num_key_value_heads": max(heads // 4, 1),
    }


_SMALL, _BILLION = _llama_sizes(128, 64, 128, 2, 2), _llama_sizes(128256, 2048, 8192, 16, 32)
_DECODERS = {
    "generator": Decoder(_SMALL),
    "generator_int8": Decoder(_SMALL, quantised="int8"),
    "generator_int4": Decoder(_SMALL, quantised="int4"),
    "decode_1b_f16": Decoder(_BILLION, torch.float16, is_timed=True),
}


def _build_decoder(decoder: Decoder, is_toy: bool) -> Any:
    """The head of a timed one is its table of embeddings, so each token reads every weight."""
    import transformers as hf

    sizes: Any = _SMALL if is_toy else decoder.sizes
    config = hf.LlamaConfig(
        **sizes, tie_word_embeddings=decoder.is_timed, initializer_range=0.2, eos_token_id=None
    )
    if not decoder.is_timed:
        model = hf.LlamaForCausalLM(config).eval()
        return tallow.quantize(model, decoder.quantised) if decoder.quantised else model
    with tallow.meta_parameters():
        model = hf.LlamaForCausalLM(config).eval()
    for name, parameter in model.named_parameters():
        owner, _, leaf = name.rpartition(".")
        value = _untouched(parameter.to(decoder.dtype))
        setattr(
            model.get_submodule(owner),
            leaf,
            nn.Parameter(value.fill_(1) if value.dim() == 1 else value),
        )
    model.tie_weights()
    return model


def _export_decoder(decoder: Decoder, folder: Path, is_toy: bool) -> None:
    from tallow.importer.generation import Limits, import_generator, typical_calls

    model = _build_decoder(decoder, is_toy)
    is_long = decoder.is_timed and not is_toy
    length = 128 if is_long else _PROMPT
    limits = Limits(2 * length if is_long else length + _NEW_TOKENS, 1 if decoder.is_timed else 2)
    prompt = torch.randint(model.config.vocab_size, (limits.max_batch, length))
    imported = import_generator(model, limits, None, for_gpu=True)
    data = {
        "interfaces": json.dumps(generator_interfaces(model, limits, imported)),
        "prompt": prompt,
        "calls": [(x.function, dict(x.inputs)) for x in typical_calls(limits, None)[-1:]],
        "expected": None
        if decoder.is_timed
        else model.generate(prompt, max_new_tokens=_NEW_TOKENS, do_sample=False),
    }
    matrices = {x.data_ptr() for x in model.parameters() if x.dim() > 1}
    large = (k for k, x in imported.weights.items() if x.data_ptr() in matrices)
    _write(folder, imported, large if decoder.is_timed else (), **data)


class Entry(NamedTuple):
    kind: str  # which tells the other side what to do with it
    export: Callable[[Path, bool], None]


ENTRIES = {
    **{k: Entry("model", functools.partial(_export_model, x)) for k, x in CASES.items()},
    **{
        k: Entry("decoder" if x.is_timed else "generator", functools.partial(_export_decoder, x))
        for k, x in _DECODERS.items()
    },
    **{k: Entry("sample", functools.partial(_export_batch, x)) for k, x in BATCHES.items()},
}
