"""SmolLM2-135M in int8 and int4, and from GGUF files, against llama.cpp's quantised types."""

import argparse
import gc
import threading
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import torch
import transformers as hf

import tallow
from bench.harness import comparing, samples
from bench.harness.comparing import Race, Session
from bench.harness.comparisons import Comparison
from bench.harness.measure import install_llama_cpp, interleave
from bench.harness.token_rates import DECODED, decode_rate, peer_rate, prompt_rate
from bench.harness.worker import Worker

_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_LENGTH, _PROMPT, _ROUNDS = 4096, 512, 7
_CALIBRATION, _HELD_OUT = (16, 256), (4, 256)  # passages, and the tokens in each
_SAME = 1.05  # Rounding activations is chaotic, so two right runs of one file differ a little.


class _Workload(NamedTuple):
    kind: str  # of llama.cpp's file
    recipe: Literal["int8", "int4"] | None  # for tallow.quantize; None takes that file
    prompt: float  # the targets, as ratios to llama.cpp
    decode: float
    divergence: float = 1
    size: float = 1
    calibrates: bool = False


_WORKLOADS = {
    "int8": _Workload("Q8_0", "int8", 1.75, 1.3),
    "int4": _Workload("Q4_0", "int4", 1.6, 1.5),
    "int4_calibrated": _Workload("Q4_0", "int4", 1.6, 1.5, 0.5, calibrates=True),
    **{
        f"gguf_{kind.lower()}": _Workload(kind, None, 1.3, 1.15, _SAME, _SAME)
        for kind in ("Q8_0", "Q4_0", "Q4_K_M")
    },
}
NAMES = list(_WORKLOADS)


def _model() -> Any:
    return hf.AutoModelForCausalLM.from_pretrained(_MODEL, dtype=torch.float32).eval()


def _passages(*, held_out: bool) -> list[torch.Tensor]:
    sizes = _HELD_OUT if held_out else _CALIBRATION
    return samples.passages(hf.AutoTokenizer.from_pretrained(_MODEL), *sizes, held_out=held_out)


class _Process:
    """Tallow or llama.cpp. Each token of the held-out text is one step of decoding."""

    def write_files(self, folder: Path, kind: str) -> None:
        """Those that are not there yet."""
        from bench.harness.llama_peer import quantize_gguf, write_gguf

        partial_file = folder / "partial"
        if not (folder / "F16.gguf").exists():
            model, ids = _model(), torch.cat(_passages(held_out=True))
            torch.save((ids, model(ids).logits.log_softmax(-1)), folder / "float.pt")
            write_gguf(model, partial_file)
            partial_file.replace(folder / "F16.gguf")
        if not (folder / f"{kind}.gguf").exists():
            quantize_gguf(folder / "F16.gguf", partial_file, kind)
            partial_file.replace(folder / f"{kind}.gguf")

    def _logits(self, tokens: torch.Tensor) -> torch.Tensor:
        """Of the next token. All but the last of these are in the cache."""
        raise NotImplementedError

    def divergence(self, folder: Path) -> float:
        """The mean KL divergence from the float model's next token."""
        self._ids, expected = torch.load(folder / "float.pt", mmap=True)
        total = 0.0
        for ids, own in zip(self._ids, expected, strict=True):
            actual = torch.stack([self._logits(ids[: i + 1]) for i in range(len(ids))])
            total += float((own.exp() * (own - actual.log_softmax(-1))).sum())
        return total / int(self._ids.numel())


class _Tallow(_Process):
    def start(self, workload: _Workload, file: Path, saved: Path) -> int:
        """Gives the bytes of the saved module, less its code."""
        if workload.recipe:
            calibration = _passages(held_out=False) if workload.calibrates else None
            model = tallow.quantize(_model(), workload.recipe, calibration=calibration)
        else:
            model = tallow.load_gguf(file)
        model.generation_config = hf.GenerationConfig()  # It is greedy, and has no end token.
        self._generator = tallow.compile_generator(model, max_length=_LENGTH, cpu="host")
        del model
        gc.collect()
        self._generator.save(saved)
        return sum(x.stat().st_size for x in saved.iterdir() if x.suffix not in (".so", ".json"))

    def _logits(self, tokens: torch.Tensor) -> torch.Tensor:
        wanted = {"max_new_tokens": 1, "return_dict_in_generate": True, "output_logits": True}
        logits: torch.Tensor = self._generator.generate(tokens[None], **wanted).logits[0][0]
        return logits

    def rate(self, ids: torch.Tensor, threads: int) -> float:
        torch.set_num_threads(threads)
        return (prompt_rate if len(ids) == _PROMPT else decode_rate)(self._generator, ids[None])


class _LlamaCpp(_Process):
    def start(self, file: Path, threads: int, *, flash_attention: bool) -> None:
        from bench.harness.llama_peer import LlamaCpp

        self._peer = LlamaCpp(file, _LENGTH, threads, flash_attention=flash_attention)

    def _logits(self, tokens: torch.Tensor) -> torch.Tensor:
        self._peer.rewind(len(tokens) - 1)
        self._peer.append(tokens[-1:].tolist())
        return self._peer.logits()

    def rate(self, ids: torch.Tensor, _threads: int) -> float:
        steps = [ids.tolist()] * (1 if len(ids) == _PROMPT else DECODED)
        return peer_rate(self._peer, 0, steps)


def _prepare(folder: Path, writing: threading.Lock, session: Session) -> Race:
    workload, options = _WORKLOADS[session.name], session.options
    file, peers = folder / f"{workload.kind}.gguf", {}
    for flash in (False, True):
        peer = session.worker(f"llama.cpp-{flash:d}", _LlamaCpp)
        with writing:
            peer.ask(_Process.write_files, folder, workload.kind)
        peer.ask(_LlamaCpp.start, file, options.threads, flash_attention=flash)
        peers[f"llama.cpp {workload.kind}{', flash attention' * flash}"] = peer
    ours, size = session.worker("tallow", _Tallow), 0
    if not options.compile_only:
        size = ours.ask(_Tallow.start, workload, file, session.scratch / "saved")
    return partial(_race, workload, ours, size, peers, file, options)


def _race(
    workload: _Workload,
    ours: Worker[_Tallow],
    size: int,
    peers: dict[str, Worker[_LlamaCpp]],
    file: Path,
    options: argparse.Namespace,
) -> tuple[list[Comparison], str]:
    tokens = torch.load(file.with_name("float.pt"), mmap=True)[0].flatten()

    def compare(measure: str, length: int, least: float) -> Comparison:
        given = tokens[:length].clone(), options.threads
        timers = {name: partial(x.ask, _LlamaCpp.rate, *given) for name, x in peers.items()}
        timers[""] = partial(ours.ask, _Tallow.rate, *given)
        rates = interleave(timers, options.rounds or _ROUNDS)
        best = max(peers, key=rates.__getitem__)
        return Comparison(f"{measure}, tokens a second", rates[""], rates[best], best, least)

    speeds = [
        compare(f"prompt of {_PROMPT}", _PROMPT, workload.prompt),
        compare("decode", 1, workload.decode),
    ]
    name, peer = next(iter(peers.items()))
    if not (kept := file.with_suffix(".kl")).exists():
        kept.write_text(str(peer.ask(_Process.divergence, file.parent)))
    divergences = ours.ask(_Process.divergence, file.parent), float(kept.read_text())
    return [
        *speeds,
        Comparison("KL divergence", *divergences, name, most=workload.divergence),
        Comparison("MiB", size / 2**20, file.stat().st_size / 2**20, name, most=workload.size),
    ], ""


def run(names: Sequence[str], options: argparse.Namespace) -> int:
    folder = Path()
    if not options.report:
        install_llama_cpp()
        packages, key = ("llama-cpp-python", "transformers"), torch.cat(_passages(held_out=True))
        folder = comparing.cache_folder(options, "smollm2-gguf", packages, _MODEL, key.tolist())
    return comparing.run(names, options, partial(_prepare, folder, threading.Lock()))
