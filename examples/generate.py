"""Generates text greedily with a Transformers model, as three methods of one saved module."""

import argparse
import functools
import statistics
import tempfile
import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers as hf
from transformers.cache_utils import Cache, StaticLayer

import tallow

DTYPES = {"float32": torch.float32, "float16": torch.float16, "bfloat16": torch.bfloat16}


class Decoder(torch.nn.Module):
    """Its methods share the weights, and the cache, whose tensors become the module's state."""

    def __init__(self, model: hf.PreTrainedModel, length: int) -> None:
        super().__init__()
        self.model = model
        # A sliding window's layer counts in Python, which compiled code cannot. Its mask suffices.
        layers = hf.StaticCache(model.config, max_cache_len=length).layers
        self.cache = Cache([StaticLayer(length) for _ in layers])
        with torch.no_grad():  # State must exist before compiling, so a first call allocates it.
            self.decode(torch.tensor(0))
            self.cache.reset()

    def restart(self) -> None:
        """Begins a new text. The mask hides what is left of the old one."""
        for layer in self.cache.layers:
            layer.cumulative_length.zero_()

    def prefill(self, tokens: torch.Tensor) -> torch.Tensor:
        """Appends any number of tokens, and gives the logits of the next one."""
        logits: torch.Tensor = self.model(tokens[None], cache=self.cache, logits_to_keep=1).logits
        return logits[0, -1]

    def decode(self, token: torch.Tensor) -> torch.Tensor:
        """The same for one token, with code that knows that it is one."""
        return self.prefill(token[None])


def compile_decoder(model: hf.PreTrainedModel, length: int, folder: Path) -> Any:
    examples = {"restart": (), "prefill": (torch.tensor([0, 0]),), "decode": (torch.tensor(0),)}
    shapes = {"prefill": ({0: torch.export.Dim.AUTO},)}
    tallow.compile_methods(Decoder(model, length), examples, dynamic_shapes=shapes).save(folder)
    return tallow.load(folder)


def generate(decoder: Any, prompt: Sequence[int], count: int) -> list[int]:
    decoder.restart()
    tokens: list[torch.Tensor] = []
    while len(tokens) < count:
        logits = decoder.decode(tokens[-1]) if tokens else decoder.prefill(torch.tensor(prompt))
        tokens.append(logits.argmax())
    return list(map(int, tokens))


def generate_eagerly(model: hf.PreTrainedModel, prompt: Sequence[int], count: int) -> list[int]:
    """Transformers' own greedy tokens, which go on past the end of the text as ours do."""
    model.generation_config = hf.GenerationConfig(do_sample=False, max_new_tokens=count)
    ids = torch.tensor([prompt])
    tokens: list[int] = model.generate(ids, attention_mask=torch.ones_like(ids))[0].tolist()
    return tokens[len(prompt) :]


def streamed_bytes(model: hf.PreTrainedModel) -> int:
    """The weights that each token reads whole: all but an embedding that is not also the head."""
    users = (x for x in model.modules() if not isinstance(x, torch.nn.Embedding))
    return sum(weight.nbytes for weight in {w for x in users for w in x.parameters(recurse=False)})


def sum_in_streams(memory: torch.Tensor) -> torch.Tensor:
    """A core reads four streams at once faster than it does one."""
    a, b, c, d = memory.view(4, 256, -1).unbind()
    return (a + b + c + d).sum(1)


def decode_from_start(decoder: Any, count: int) -> None:
    decoder.restart()
    token = torch.tensor(0)
    for _ in range(count):
        token = decoder.decode(token).argmax()


def benchmark(decoder: Any, weight_bytes: int, length: int, turns: int = 31) -> None:
    """Decoding takes turns with sums over memory, so that both meet the same noise."""
    memory = torch.ones(1 << 28)  # 1 GiB, far beyond any cache
    readers: list[Any] = [torch.sum, tallow.compile(sum_in_streams, (memory,))]
    count = min(length, 8)
    jobs = [functools.partial(reader, memory) for reader in readers]
    jobs.append(functools.partial(decode_from_start, decoder, count))
    samples = [[timeit.timeit(job, number=1) for job in jobs] for _ in range(turns)]
    *reading, decoding = map(statistics.median, zip(*samples, strict=True))
    bandwidth, seconds = memory.nbytes / min(reading), decoding / count
    print(
        f"{seconds * 1e3:.2f} ms per token on {torch.get_num_threads()} thread(s): "
        f"{weight_bytes / 1e6:.0f} MB of weights at {weight_bytes / seconds / 1e9:.1f} GB/s, "
        f"{weight_bytes / seconds / bandwidth:.0%} of the {bandwidth / 1e9:.1f} GB/s of the sums"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default="The capital of France is")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--dtype", choices=DTYPES, default="float32", type=str.lower)
    parser.add_argument("--tokens", type=int, default=32, help="how many to generate")
    parser.add_argument("--length", type=int, default=128, help="positions in the cache")
    parser.add_argument("--save", type=Path, metavar="FOLDER", help="keep the module there")
    parser.add_argument("--check", action="store_true", help="compare with Transformers' tokens")
    parser.add_argument("--benchmark", action="store_true", help="time decoding against memory")
    options = parser.parse_args()

    hf.logging.disable_progress_bar()
    tokenizer = hf.AutoTokenizer.from_pretrained(options.model)
    prompt = tokenizer(options.prompt).input_ids
    if not prompt or len(prompt) + options.tokens > options.length:
        parser.error("the prompt must not be empty, and must fit in --length with --tokens")
    model = hf.AutoModelForCausalLM.from_pretrained(options.model, dtype=DTYPES[options.dtype])
    with tempfile.TemporaryDirectory() as temporary:
        decoder = compile_decoder(model.eval(), options.length, options.save or Path(temporary))
        tokens = generate(decoder, prompt, options.tokens)
        print(tokenizer.decode(prompt + tokens))
        if options.benchmark:
            benchmark(decoder, streamed_bytes(model), options.length)
    if not options.check:
        return 0
    expected = generate_eagerly(model, prompt, options.tokens)
    print("Transformers gives", "the same." if tokens == expected else tokenizer.decode(expected))
    return int(tokens != expected)


if __name__ == "__main__":
    raise SystemExit(main())
