"""Checks that need many gigabytes."""

import argparse
import sys
from pathlib import Path

import torch
from torch.export import Dim

import tallow
from bench.large import llama_7b, llama_7b_int4

_ROWS, _COLUMNS = 32769, 65537  # 2^31 and 98,305 elements


def _far_end(x: torch.Tensor, at: torch.Tensor) -> tuple[torch.Tensor, ...]:
    flat = x.flatten()
    return x + 1, flat[-3:] * 2, flat[at], x.T[-1, -2:], x.sum(1)[-1], flat.sum(), flat.argmax()


def check_indices() -> bool:
    """Only the last element differs from the rest, so an index that wraps around misses it."""
    x = torch.ones(_ROWS, _COLUMNS, dtype=torch.int8)
    x[-1, -1] = 42
    count = x.numel()
    at = torch.tensor([count - 1, count - 2])
    expected = [[2, 2, 84], [42, 1], [1, 42], _COLUMNS + 41, count + 41, count - 1]
    is_right = True
    for name, shapes in {"static": None, "dynamic": ([Dim.DYNAMIC] * 2, None)}.items():
        whole, *parts = tallow.compile(_far_end, (x, at), dynamic_shapes=shapes)(x, at)
        last, others = int(whole[-1, -1]), list(map(int, whole.flatten()[:-1].aminmax()))
        del whole
        actual = [part.tolist() for part in parts]
        agrees = (last, others, actual) == (43, [2, 2], expected)
        verdict = "right" if agrees else f"WRONG: {others}, {actual}"
        print(f"{name} shapes, {count:,} elements: the last of x + 1 is {last}; {verdict}")
        is_right &= agrees
    return is_right


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/bench-large", description=__doc__)
    checks = parser.add_subparsers(dest="check", required=True)
    checks.add_parser("indices", help="a tensor of over 2^31 elements; needs 5 GB of memory")
    llamas = {
        "llama-7b": (llama_7b.check, "in float16; needs 16 GB of memory and 27 GB of disk"),
        "llama-7b-int4": (llama_7b_int4.check, "needs 6 GB of memory and 26 GB of disk"),
    }
    for name, (_, text) in llamas.items():
        llama = checks.add_parser(name, help=text)
        llama.add_argument("--layers", type=int, default=llama_7b.LAYERS)
        llama.add_argument("--tokens", type=int, default=16)
        llama.add_argument("--folder", type=Path, help="for files, if TMPDIR is small or in memory")
    options = parser.parse_args([sys.argv[1].lower(), *sys.argv[2:]] if sys.argv[1:] else [])
    if options.check == "indices":
        return int(not check_indices())
    if options.layers < 1 or options.tokens < 1:
        parser.error("--layers and --tokens must be positive")
    check, _ = llamas[options.check]
    return int(not check(options.layers, options.tokens, options.folder))


if __name__ == "__main__":
    sys.exit(main())
