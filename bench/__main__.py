"""Checks each workload against eager and then times it, in a process of its own."""

import argparse
import sys

import torch

from bench.harness import comparing
from bench.harness.measure import in_own_process
from bench.suites import (
    calls,
    dynamic,
    foreign,
    generation,
    guards,
    half,
    layers,
    loops,
    masks,
    memory,
    models,
    onnx_models,
    ops,
    pretrained,
    quantized,
    quantized_generation,
    scaling,
    sparse,
    speed,
    startup,
    torch_compile,
    training,
    vulkan,
)

SUITES = {
    "speed": speed,
    "models": models,
    "dynamic": dynamic,
    "masks": masks,
    "foreign": foreign,
    "half": half,
    "generation": generation,
    "quantized": quantized,
    "quantized-generation": quantized_generation,
    "pretrained": pretrained,
    "onnx": onnx_models,
    "torch-compile": torch_compile,
    "training": training,
    "scaling": scaling,
    "ops": ops,
    "memory": memory,
    "layers": layers,
    "loops": loops,
    "calls": calls,
    "startup": startup,
    "guards": guards,
    "sparse": sparse,
    "vulkan": vulkan,
}
_ROUNDS = 5


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", help="the workloads to run; by default the whole suite")
    suites = " ".join(f"{name}: {suite.__doc__}" for name, suite in SUITES.items())
    suites = suites.replace("%", "%%")  # argparse formats its help
    parser.add_argument("--suite", choices=SUITES, default="speed", type=str.lower, help=suites)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--turns", dest="rounds", type=int, help="how often each side is timed")
    speed.add_options(parser)
    options = parser.parse_args()

    suite = SUITES[options.suite]
    known = {name.lower(): name for name in suite.NAMES}
    if suite is not pretrained and not {name.lower() for name in options.names} <= known.keys():
        parser.error(f"the workloads of this suite are {', '.join(suite.NAMES)}")
    if options.threads < 1 or (options.rounds is not None and options.rounds < 1):
        parser.error("--threads and --turns must be positive")
    names = [known.get(name.lower(), name) for name in options.names] or suite.NAMES
    if suite in (speed, models):
        return int(suite.run(names, options))
    is_quantized = suite in (quantized, quantized_generation)
    taken = {"names", "suite", "threads", "rounds"} | (comparing.OPTIONS if is_quantized else set())
    for name in vars(options).keys() - taken:
        if getattr(options, name) != parser.get_default(name):
            parser.error(f"--{name.replace('_', '-')} belongs to the speed suite")
    if suite in (generation, ops) or is_quantized:
        return int(suite.run(names, options))
    columns = suite.COLUMNS

    def show(name: str, cells: list[str]) -> None:
        padded = (cell.rjust(len(column) + 2) for cell, column in zip(cells, columns, strict=False))
        print(name.ljust(max(map(len, names))), *padded, flush=True)

    print(f"PyTorch {torch.__version__}, {options.threads} thread(s)")
    show("", columns)
    status = 0
    for name in names:
        try:
            cells = in_own_process(options.threads, suite.measure, name, options.rounds or _ROUNDS)
        except Exception as error:
            cells, status = [f"FAILED: {type(error).__name__}: {error}"], 1
        show(name, cells)
    return status


if __name__ == "__main__":
    sys.exit(main())
