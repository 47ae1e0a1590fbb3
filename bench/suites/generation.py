"""Generators, against llama.cpp and Transformers' `generate`. It builds llama.cpp for this CPU."""

import argparse
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers as hf

import tallow
from bench.harness.measure import cpu_model, in_own_process, install_llama_cpp, interleave, timed
from bench.harness.roofline import Meters
from bench.harness.token_rates import DECODED, decode_rate, peer_rate, prompt_rate
from bench.workloads import speak
from tallow._bindings.abi import BUILD

_LENGTH, _PROMPT, _DEPTH, _BATCH = 4096, 512, 2048, 8
_ROUNDS, _SECONDS = 7, 40  # for each comparison
_SPEECH = (
    "A compiler turns a program that people can read into one that a machine can run. It checks "
    "the program, rearranges it to make it quicker, and then chooses instructions for it."
)


class Row(NamedTuple):
    measure: str
    ours: float
    theirs: float
    peer: str


def _smollm2() -> Any:
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    return hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float16)


def _llama_1b() -> Any:
    """With the sizes of Llama 3.2 1B, and random weights."""
    sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "tie_word_embeddings": True}
    config = hf.LlamaConfig(vocab_size=128256, max_position_embeddings=_LENGTH, **sizes, **heads)
    return hf.AutoModelForCausalLM.from_config(config, dtype=torch.float16)


def _race(
    measure: str, ours: Callable[[], float], peers: dict[str, Callable[[], float]], rounds: int
) -> list[Row]:
    rates = interleave({"": ours, **peers}, rounds, _SECONDS)
    best = max((name for name in peers if name.startswith("llama.cpp")), key=rates.get, default="")  # type: ignore[arg-type]
    shown = (name for name in peers if name == best or not name.startswith("llama.cpp"))
    return [Row(measure, rates[""], rates[name], name) for name in shown]


def _run_in_c(folder: Path, prompt: Sequence[int], threads: int) -> tuple[float, float]:
    """The seconds from its start to its first token, and its peak megabytes by then."""
    command = [BUILD / "bin" / "tallow-generate-example", folder, DECODED, *prompt]
    start, environment = time.perf_counter(), {"OMP_NUM_THREADS": str(threads)}
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, env=environment
    ) as child:
        if not child.stdout or not child.stdout.readline():
            raise RuntimeError("the C example gave no token")
        seconds, status = time.perf_counter() - start, Path(f"/proc/{child.pid}/status").read_text()
        child.kill()
    return seconds, int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


def _matmul_flops(model: Any, tokens: int) -> float:
    """For each token of a prompt, with attention's masked half left out."""
    config, layers = model.config, model.model.layers
    weights = sum(x.numel() for x in layers.parameters() if x.dim() > 1)
    attention = len(layers) * config.num_attention_heads * config.head_dim * tokens
    return float(2 * (weights + attention + model.lm_head.weight.numel() / tokens))


def _against_llama_cpp(make: Callable[[], Any], folder: Path, rounds: int) -> Iterator[Row]:
    from bench.harness.llama_peer import LlamaCpp, write_gguf

    model, threads = make().eval(), torch.get_num_threads()
    model.generation_config = hf.GenerationConfig()  # It is greedy, and has no end token.
    limits = {"max_length": _LENGTH, "max_batch": _BATCH}
    generator, seconds = timed(lambda: tallow.compile_generator(model, **limits))  # type: ignore[arg-type]
    yield Row("compiling, s", seconds, 0, "")
    write_gguf(model, path := folder / "model.gguf")
    peers = {
        f"llama.cpp{' with flash attention' * flash}": LlamaCpp(
            path, _LENGTH, threads, flash_attention=flash
        )
        for flash in (False, True)
    }
    ids = torch.randint(3, model.config.vocab_size, (_BATCH, _DEPTH))
    tokens, prompt = ids[0].tolist(), ids[:1, :_PROMPT]

    def racing(depth: int, steps: Sequence[Sequence[int]]) -> dict[str, Callable[[], float]]:
        return {name: partial(peer_rate, peer, depth, steps) for name, peer in peers.items()}

    meters, flops = Meters(folder, threads), _matmul_flops(model, _PROMPT)
    rivals = racing(0, [tokens[:_PROMPT]]) | {
        "the FMA peak": lambda: meters.flops_per_second() / flops
    }
    yield from _race(
        f"a prompt of {_PROMPT}", partial(prompt_rate, generator, prompt), rivals, rounds
    )
    wanted = {"max_new_tokens": 1, "return_dict_in_generate": True, "output_logits": True}
    [[logits]] = generator.generate(prompt, **wanted).logits
    for name, peer in peers.items():
        if not (peer.logits() - logits).norm() < 0.02 * logits.norm():
            raise AssertionError(f"{name} gives other logits")

    singles, alone = [[x] for x in tokens[:DECODED]], partial(decode_rate, generator, ids[:1, :1])
    for peer in peers.values():
        peer.append(tokens[_PROMPT:])
    deep = partial(decode_rate, generator, ids[:1])
    yield from _race(f"decoding at {_DEPTH}", deep, racing(_DEPTH, singles), rounds)
    yield from _race("decoding from the start", alone, racing(0, singles), rounds)
    batch = partial(decode_rate, generator, ids[:, :1])
    yield from _race(f"a batch of {_BATCH}", batch, {"one sequence": alone}, rounds)

    generator.save(saved := folder / "saved")
    first = statistics.median(_run_in_c(saved, tokens[:8], threads)[0] for _ in range(rounds))
    yield Row("from C to the first token, s", first, 0, "")
    config = model.config
    cache = 4 * config.num_hidden_layers * config.num_key_value_heads * config.head_dim * _DEPTH
    needed = (sum(x.nbytes for x in model.parameters()) + cache) / 1e6
    peak = _run_in_c(saved, tokens, threads)[1]
    yield Row(f"peak MB in C at {_DEPTH}", peak, needed, "the weights and the used cache")


def _against_transformers(model: Any, inputs: dict[str, Any], rounds: int) -> Iterator[Row]:
    generator = tallow.compile_generator(model, max_length=448)
    if not torch.equal(generator.generate(**inputs), model.generate(**inputs)):
        raise AssertionError("the tokens are not Transformers'")

    def rate(generating: Any) -> float:
        generator.reset()
        tokens, seconds = timed(lambda: generating.generate(**inputs))
        return float(tokens.numel() / seconds)

    peers: dict[str, Callable[[], float]] = {"Transformers": partial(rate, model)}
    yield from _race("end to end", partial(rate, generator), peers, rounds)


def _whisper(_folder: Path, rounds: int) -> Iterator[Row]:
    name = "openai/whisper-tiny"
    features = hf.AutoFeatureExtractor.from_pretrained(name)
    inputs = features(
        speak(_SPEECH, features.sampling_rate),
        sampling_rate=features.sampling_rate,
        return_tensors="pt",
    )
    model = hf.AutoModelForSpeechSeq2Seq.from_pretrained(name)
    return _against_transformers(model, {**inputs, "language": "en"}, rounds)


def _flan_t5(_folder: Path, rounds: int) -> Iterator[Row]:
    name = "google/flan-t5-small"
    inputs = hf.AutoTokenizer.from_pretrained(name)(
        f"Translate to German: {_SPEECH}", return_tensors="pt"
    )
    model = hf.AutoModelForSeq2SeqLM.from_pretrained(name)
    return _against_transformers(model, {**inputs, "max_new_tokens": 64}, rounds)


_WORKLOADS: dict[str, Callable[[Path, int], Iterator[Row]]] = {
    "smollm2_135m": partial(_against_llama_cpp, _smollm2),
    "llama_1b": partial(_against_llama_cpp, _llama_1b),
    "whisper_tiny": _whisper,
    "flan_t5_small": _flan_t5,
}
NAMES = list(_WORKLOADS)


def _measure(name: str, rounds: int) -> None:
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory(prefix="tallow-", dir=BUILD) as folder:
        for row in _WORKLOADS[name](Path(folder), rounds):
            versus = (
                f"{row.theirs:9.1f} {row.ours / row.theirs:6.2f}  {row.peer}" if row.peer else ""
            )
            print(f"{name:14} {row.measure:29} {row.ours:8.2f} {versus}", flush=True)


def run(names: Sequence[str], options: argparse.Namespace) -> int:
    install_llama_cpp()
    print(f"{cpu_model()}, {options.threads} thread(s). Rates are in tokens a second.")
    print(f"{'':44} {'Tallow':>8} {'peer':>9} {'ratio':>6}")
    for name in names:
        in_own_process(options.threads, _measure, name, options.rounds or _ROUNDS)
    return 0
