"""Prunes a transformer in blocks, compiles it dense and sparse, and prints the gain."""

import argparse
import timeit
from collections.abc import Callable
from functools import partial

import torch
from torch.ao.pruning import WeightNormSparsifier

import tallow


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=4)
    parser.add_argument("--width", type=int, default=768, help="a multiple of 64")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--sparsity", type=float, default=0.9, help="the share of zeros")
    parser.add_argument("--block", type=int, nargs=2, default=(16, 1), metavar=("ROWS", "COLUMNS"))
    options = parser.parse_args(arguments)

    width, (rows, columns) = options.width, options.block
    model = torch.nn.Sequential(
        *(
            torch.nn.TransformerEncoderLayer(width, width // 64, 4 * width, batch_first=True)
            for _ in range(options.layers)
        )
    )
    x = torch.randn(1, options.tokens, width)

    # The weights stay dense tensors, in which the smallest blocks are now zero.
    matrices = [name for name, weight in model.named_parameters() if weight.dim() == 2]
    pruner = WeightNormSparsifier(options.sparsity, (rows, columns), zeros_per_block=rows * columns)
    pruner.prepare(model, [{"tensor_fqn": name} for name in matrices])
    pruner.step()
    pruner.squash_mask()
    model.eval().requires_grad_(False)

    runners: dict[str, Callable[..., torch.Tensor]] = {
        "eager": model,
        "dense": tallow.compile(model, (x,)),
        "sparse": tallow.compile(model, (x,), sparsify=True),
    }
    seconds = {}
    for name, runner in runners.items():
        torch.testing.assert_close(runner(x), model(x))
        seconds[name] = min(timeit.repeat(partial(runner, x), number=1, repeat=10))
        print(f"{name:>6}: {seconds[name] * 1e3:8.2f} ms")
    print(f"Sparse runs {seconds['dense'] / seconds['sparse']:.1f} times as fast as dense.")


if __name__ == "__main__":
    main()
