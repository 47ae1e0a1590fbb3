"""LLaMA-7B's shape in int4: quantised and compiled from seeded shards, and then decoding."""

import shutil
import statistics
import tempfile
from pathlib import Path

import torch

import tallow
from bench.harness.measure import in_own_process, peak_megabytes, timed
from bench.harness.roofline import Meters
from bench.large import llama_7b
from bench.large.llama_7b import say

_MEMORY_LIMIT = 6e9
_LEAST_SHARE = 0.8  # of the memory bandwidth
_MAX_LENGTH, _PROMPT, _ROUNDS = 2048, 8, 5
_DISK = 1.9  # times the floats: the shards, the codes, the generator's file and the saved one


def _compile(layers: int, folder: Path) -> tuple[float, float]:
    """Gives the seconds, and the peak bytes of its process."""
    say("quantising and compiling")
    model = tallow.quantize(llama_7b.meta_model(layers, torch.float16), "int4")
    generator, seconds = timed(
        lambda: tallow.compile_generator(model, max_length=_MAX_LENGTH, checkpoint=folder)
    )
    generator.save(folder / "module")
    return seconds, peak_megabytes() * 2**20


def _decode(folder: Path, tokens: int) -> tuple[float, float, float]:
    """Gives the peak bytes, a token's seconds, and the memory's bytes a second."""
    say("decoding")
    generator, prompt = tallow.load(folder / "module"), torch.arange(_PROMPT)[None] + 100

    def generate(count: int) -> None:
        generator.generate(prompt, min_new_tokens=count, max_new_tokens=count)

    generate(1)
    peak = peak_megabytes() * 2**20
    meters = Meters(folder, torch.get_num_threads())
    seconds, bandwidths = [], []
    for _ in range(_ROUNDS):  # The prompt is in the cache, so each step has one token.
        seconds.append(timed(lambda: generate(tokens))[1] / tokens)
        bandwidths.append(meters.bytes_per_second())
    return peak, statistics.median(seconds), statistics.median(bandwidths)


def check(layers: int, tokens: int, parent: Path | None) -> bool:
    model, threads = llama_7b.meta_model(layers, torch.float16), torch.get_num_threads()
    float_bytes = sum(weight.nbytes for weight in model.parameters())
    with tempfile.TemporaryDirectory(prefix="tallow-llama-", dir=parent) as name:
        folder = Path(name)
        if shutil.disk_usage(folder).free < _DISK * float_bytes:
            raise SystemExit(f"{folder} needs {_DISK * float_bytes / 1e9:.0f} GB of free space")
        llama_7b.write_shards(model, folder)
        seconds, compile_peak = in_own_process(threads, _compile, layers, folder)
        saved = sum(x.stat().st_size for x in (folder / "module").glob("*.safetensors"))
        peak, per_token, bandwidth = in_own_process(threads, _decode, folder, tokens)

    # A token reads one row of the embedding, which takes 5.5 bits for each weight.
    read = saved - model.get_input_embeddings().weight.numel() * 5.5 / 8
    share = read / per_token / bandwidth
    print(f"\n{layers} layers: {float_bytes / 1e9:.2f} GB of weights became {saved / 1e9:.2f} GB")
    print(f"Quantising and compiling took {seconds:.0f} s.")
    print(f"Peak memory: {compile_peak / 1e9:.2f} GB for that, and {peak / 1e9:.2f} GB to decode")
    print(f"Decode: {1 / per_token:.2f} tokens a second, {share:.0%} of {bandwidth / 1e9:.1f} GB/s")
    faults = {
        f"the peak memory is above {_MEMORY_LIMIT / 1e9:.0f} GB": compile_peak > _MEMORY_LIMIT,
        f"decoding is below {_LEAST_SHARE:.0%} of the bandwidth": share < _LEAST_SHARE,
    }
    for fault in filter(faults.__getitem__, faults):
        print(f"FAILED: {fault}")
    return not any(faults.values())
