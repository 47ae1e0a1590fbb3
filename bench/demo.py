"""Compiles a model, shows what each stage makes of it, and compares it with eager PyTorch."""

import argparse
import collections
import re
import sys

import torch
from torch.export import ExportedProgram

import tallow
from bench import workloads
from bench.harness.measure import time_calls, timed, verify
from bench.suites import pretrained

_OP = re.compile(r"^\s*(?:%[^=\n]*= )?((?:torch\.aten|linalg|tensor)\.[\w.]+)", re.MULTILINE)
_BOOKKEEPING = ("linalg.yield", "linalg.index", "tensor.empty", "tensor.dim", "tensor.yield")


def show_stage(stage: str, seconds: float, summary: str) -> None:
    print(f"  {stage:<15}{seconds:6.2f} s  {summary}", flush=True)


def show_ir(program: ExportedProgram, stage: str, output: str) -> None:
    text, seconds = timed(lambda: tallow.export_mlir(program, output=output, embed_weights=False))
    ops = collections.Counter(name for name in _OP.findall(text) if name not in _BOOKKEEPING)
    commonest = ", ".join(f"{count} {name}" for name, count in ops.most_common(3))
    show_stage(stage, seconds, f"{ops.total()} tensor ops: {commonest}, ...")


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__)
    parser.add_argument("--model", help="a Hugging Face text or vision model, by name or folder")
    name = parser.parse_args().model
    try:
        model, inputs = pretrained.load(name) if name else workloads.minilm()
    except (OSError, ValueError) as error:
        sys.exit(f"Cannot load {name}: {error}")
    millions = sum(weight.numel() for weight in model.parameters()) / 1e6
    title = name or "A BERT the shape of all-MiniLM-L6-v2, with random weights"
    print(f"{title}: {millions:.0f}M parameters, input {list(inputs[0].shape)}\n")

    program, seconds = timed(lambda: torch.export.export(model, inputs))
    show_stage("torch.export", seconds, f"{len(program.graph.nodes)} nodes")
    try:
        show_ir(program, "torch dialect", "torch")
        show_ir(program, "linalg", "linalg")
        compiled, seconds = timed(lambda: tallow.compile(program))
    except tallow.CompileError as error:
        sys.exit(str(error))
    show_stage("native code", seconds, "fused, vectorised, threaded and loaded")

    print(f"\nLargest difference from eager: {verify(compiled, model, inputs):.1e}")
    eager, ours = time_calls([model, compiled], inputs, rounds=3)
    threads = torch.get_num_threads()
    print(f"On {threads} thread(s): eager {eager * 1e3:.2f} ms, Tallow {ours * 1e3:.2f} ms")
    print(f"Speed-up: {eager / ours:.2f}x")


if __name__ == "__main__":
    main()
