"""LLaMA-7B's shape in float16: from seeded shards, through a saved module, to tallow-run."""

import functools
import json
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
import transformers as hf

import tallow
from bench.harness.measure import in_own_process, peak_megabytes, timed
from bench.suites.half import Distances
from bench.workloads import FirstOutput
from tallow._bindings.abi import BUILD

LAYERS = 32
_VOCABULARY = 32000
_MEMORY_LIMIT = 1.15  # times the weights, at full size
_DEVICES = "local-sync", "local-task"


def say(text: str) -> None:
    print(time.strftime("%H:%M:%S"), text, flush=True)


def meta_model(layers: int, dtype: torch.dtype) -> hf.PreTrainedModel:
    config = hf.LlamaConfig(
        vocab_size=_VOCABULARY,
        hidden_size=4096,
        intermediate_size=11008,
        num_hidden_layers=layers,
        num_attention_heads=32,
        use_cache=False,
    )
    with tallow.meta_parameters():
        return hf.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()


def _parts(model: hf.PreTrainedModel) -> Iterator[tuple[str, torch.nn.Module]]:
    """The modules that have a shard each, in the order in which they run."""
    layers = [f"model.layers.{i}" for i in range(model.config.num_hidden_layers)]
    for name in ("model.embed_tokens", *layers, "model.norm", "lm_head"):
        yield name, model.get_submodule(name)


def write_shards(model: hf.PreTrainedModel, folder: Path) -> None:
    """Matrices are uniform with Transformers' deviation of 0.02, and the norms lie around 1."""
    bits, files = np.random.PCG64(0), {}
    parts = list(_parts(model))
    for i, (part, module) in enumerate(parts, 1):
        tensors = {}
        for name, like in module.named_parameters(part):
            draws = torch.from_numpy(bits.random_raw(like.numel() // 4).view(np.int16))
            weight = draws.half().mul_(0.02 * 3**0.5 / 2**15).view(like.shape)
            tensors[name] = weight if like.dim() == 2 else 1 + 4 * weight
            files[name] = f"{part}.safetensors"
        safetensors.torch.save_file(tensors, folder / f"{part}.safetensors")
        say(f"wrote shard {i} of {len(parts)}")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))


def _compile(layers: int, ids: list[list[int]], folder: Path) -> float:
    """Gives the peak bytes of its process."""
    shown = -1

    def progress(written: int, total: int) -> None:
        nonlocal shown
        if shown < 10 * written // total:
            shown = 10 * written // total
            say(f"packed {written / 1e9:.1f} of {total / 1e9:.1f} GB")

    model, args = FirstOutput(meta_model(layers, torch.float16)), (torch.tensor(ids),)
    say("compiling")
    tallow.compile_checkpoint(
        model, args, folder, folder / "module", prefix="model.", progress=progress
    )
    return peak_megabytes() * 2**20


def _run(device: str, folder: Path) -> tuple[torch.Tensor, float]:
    """Gives the logits, and the peak bytes of tallow-run."""
    say(f"running on {device}")
    logits = folder / "logits.npy"
    command = [f"{BUILD}/bin/tallow-run", f"--module={folder / 'module'}", f"--device={device}"]
    command += [f"--input=@{folder / 'ids.npy'}", f"--output=@{logits}", "--benchmark"]
    with subprocess.Popen(command) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return torch.from_numpy(np.load(logits)), usage.ru_maxrss * 1024


def _eager(layers: int, ids: list[list[int]], folder: Path, dtype: torch.dtype) -> np.ndarray:
    """Runs Transformers' model, with only one shard in memory at a time."""

    def load(part: str, module: torch.nn.Module, _: Any) -> None:
        say(f"eager {dtype}: {part}")
        shard = safetensors.torch.load_file(folder / f"{part}.safetensors")
        weights = {name.removeprefix(f"{part}."): x.to(dtype) for name, x in shard.items()}
        module.load_state_dict(weights, assign=True)

    def unload(module: torch.nn.Module, *_: Any) -> None:
        module.to("meta")

    model = meta_model(layers, dtype)
    for part, module in _parts(model):
        module.register_forward_pre_hook(functools.partial(load, part))
        module.register_forward_hook(unload)
    with torch.no_grad():
        return np.asarray(model(torch.tensor(ids)).logits)


def check(layers: int, tokens: int, parent: Path | None) -> bool:
    model, threads = meta_model(layers, torch.float16), torch.get_num_threads()
    weight_bytes = sum(weight.nbytes for weight in model.parameters())
    ids = np.random.default_rng(0).integers(_VOCABULARY, size=(1, tokens))
    with tempfile.TemporaryDirectory(prefix="tallow-llama-", dir=parent) as name:
        folder = Path(name)
        if shutil.disk_usage(folder).free < 2.1 * weight_bytes:
            raise SystemExit(f"{folder} needs {2.1 * weight_bytes / 1e9:.0f} GB of free space")
        np.save(folder / "ids.npy", ids)
        write_shards(model, folder)
        job = layers, ids.tolist(), folder
        truth, half = (
            torch.from_numpy(in_own_process(threads, _eager, *job, dtype))
            for dtype in (torch.float32, torch.float16)
        )
        compile_bytes, seconds = timed(lambda: in_own_process(threads, _compile, *job))
        runs = {device: _run(device, folder) for device in _DEVICES}

    print(f"\n{layers} layers, {tokens} tokens, {weight_bytes / 1e9:.2f} GB of weights")
    print(f"The compile took {seconds:.0f} s.")
    peaks = {"compile": compile_bytes} | {device: peak for device, (_, peak) in runs.items()}
    for step, peak in peaks.items():
        print(f"{step:>10}: peak memory {peak / 1e9:.2f} GB, {peak / weight_bytes:.3f} x weights")
    fits = layers < LAYERS or max(peaks.values()) <= _MEMORY_LIMIT * weight_bytes

    eager = Distances.between(half, truth)
    ours = {device: Distances.between(logits, truth) for device, (logits, _) in runs.items()}
    for side, distances in ({"eager": eager} | ours).items():
        measures = (f"{name} {value:.5f}" for name, value in distances._asdict().items())
        print(f"{side:>10}: distance from float32: {', '.join(measures)}")
    is_near = all(x <= y for side in ours.values() for x, y in zip(side, eager, strict=True))
    if not fits:
        print(f"FAILED: the peak memory is above {_MEMORY_LIMIT} times the weights")
    if not is_near:
        print("FAILED: the logits are further from float32 than eager's")
    return fits and is_near
