"""Streams a model's answer to a prompt. Without a prompt, it chats: one line is one turn."""

import argparse
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
import transformers as hf

from tallow._bindings import lifetimes
from tallow._hub import usual_length
from tallow.api import load
from tallow.errors import ArgumentError, Error
from tallow.generation import compile_generator
from tallow.generator import Generator
from tallow.gguf_model import is_gguf, model_and_tokenizer

_DTYPES = ("auto", "float32", "float16", "bfloat16")
_SAMPLING = {"temperature": float, "top_k": int, "top_p": float, "min_p": float}


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m tallow generate", description=__doc__)
    add = parser.add_argument
    kinds = "a name on the Hugging Face hub, a model's folder, a .gguf file, or a saved generator"
    add("model", help=kinds)
    add("prompt", nargs="?")
    add("--system", help="the chat's system message")
    add("--raw", action="store_true", help="continue the text, without the chat template")
    add("--max-new-tokens", type=int, metavar="N", help="by default, all that there is room for")
    for name, kind in _SAMPLING.items():
        add(f"--{name.replace('_', '-')}", type=kind, help="samples; a temperature of 0 is greedy")
    add("--repetition-penalty", type=float)
    add("--seed", type=int)
    add("--save", metavar="FOLDER", help="keep the generator there, with its tokenizer")
    compiling = parser.add_argument_group("for a model that is yet to be compiled").add_argument
    compiling("--dtype", choices=_DTYPES, type=str.lower, help="by default the checkpoint's")
    compiling("--max-length", type=int, metavar="N", help="by default 4096, or the model's limit")
    compiling("--target", help="cpu (the default), vulkan or cuda")
    return parser


def _read(options: argparse.Namespace) -> tuple[Any, Any]:
    """A model and its tokenizer."""
    if is_gguf(options.model):
        dtype = getattr(torch, options.dtype or "auto", None)
        model, tokenizer = model_and_tokenizer(options.model, dtype=dtype)
        if tokenizer is None:
            raise ArgumentError(f"{options.model} has no tokenizer")
        return model, tokenizer
    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    config = hf.AutoConfig.from_pretrained(options.model)
    auto = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    return auto.from_pretrained(options.model, dtype=options.dtype or "auto").eval(), tokenizer


def _compile(model: Any, options: argparse.Namespace) -> Generator:
    length = usual_length(model) if options.max_length is None else options.max_length
    print(f"Compiling {options.model}...", file=sys.stderr)
    return compile_generator(model, max_length=length, target=options.target or "cpu")


def _open(options: argparse.Namespace) -> tuple[Generator, Any]:
    folder = Path(options.model)
    if not (folder / "manifest.json").exists():
        model, tokenizer = _read(options)
        return _compile(model, options), tokenizer
    if (options.dtype, options.max_length, options.target) != (None, None, None):
        raise ArgumentError("a saved generator has its --dtype, --max-length and --target already")
    if not isinstance(generator := load(folder), Generator):
        raise ArgumentError(f"{folder} holds a module that tallow.compile_generator did not make")
    if generator.tokenizer is None:
        raise ArgumentError(f"{folder} has no tokenizer: save it with `tokenizer=`")
    return generator, generator.tokenizer


class _TimedStreamer(hf.TextStreamer):  # type: ignore[misc]
    def __init__(self, tokenizer: Any) -> None:
        super().__init__(tokenizer, skip_prompt=True, skip_special_tokens=True)
        self.times: list[float] = []  # of the prompt, and then of each token

    def put(self, value: torch.Tensor) -> None:
        self.times.append(time.perf_counter())
        super().put(value)

    def summary(self, prompt_tokens: int) -> str:
        start, first, *later = self.times
        rate = f", then {len(later) / (later[-1] - first):.1f} tokens a second" if later else ""
        return f"[a prompt of {prompt_tokens} tokens in {first - start:.2f} s{rate}]"


def _answer(generator: Generator, tokenizer: Any, ids: list[int], options: Any) -> str:
    room = generator.max_length - (1 if generator.is_encoder_decoder else len(ids))
    names = (*_SAMPLING, "repetition_penalty", "seed", "max_new_tokens")
    given = {name: value for name in names if (value := getattr(options, name)) is not None}
    if given.keys() & _SAMPLING:
        given["do_sample"] = given.get("temperature") != 0
    streamer, prompt = _TimedStreamer(tokenizer), torch.tensor([ids], dtype=torch.int64)
    given = {"max_new_tokens": max(room, 1), "num_beams": 1, "streamer": streamer} | given
    [tokens] = generator.generate(prompt, attention_mask=torch.ones_like(prompt), **given)
    print(streamer.summary(len(ids)), file=sys.stderr)
    new = tokens if generator.is_encoder_decoder else tokens[len(ids) :]
    return str(tokenizer.decode(new, skip_special_tokens=True))


def _turns(prompt: str | None) -> Iterator[str]:
    if prompt is not None:
        yield prompt
    while prompt is None:
        print("> " * sys.stdin.isatty(), end="", file=sys.stderr, flush=True)
        if not (line := sys.stdin.readline()):
            return
        if text := line.removeprefix("\ufeff").strip():
            yield text


def _chat(options: argparse.Namespace) -> None:
    generator, tokenizer = _open(options)
    lifetimes.release_garbage()
    if options.save:
        generator.save(options.save, tokenizer=tokenizer)
    has_template = tokenizer.chat_template and not options.raw
    if options.system and not has_template:
        raise ArgumentError("--system needs a chat template")
    messages = [{"role": "system", "content": options.system}] if options.system else []
    for text in _turns(options.prompt):
        messages.append({"role": "user", "content": text})
        if has_template:
            encoded = tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        else:
            encoded = tokenizer(text)
        answer = _answer(generator, tokenizer, encoded["input_ids"], options)
        messages.append({"role": "assistant", "content": answer})


def main(arguments: list[str]) -> int:
    options = _parser().parse_intermixed_args(arguments)
    hf.logging.disable_progress_bar()
    try:
        _chat(options)
    except (Error, MemoryError, OSError, ValueError) as error:  # The last two are Transformers'.
        print(f"tallow: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
