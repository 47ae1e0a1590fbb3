"""Trains a compiled model with DistributedDataParallel, and checks it against one eager process.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/train_ddp.py
"""

import copy
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

STEPS = 5
ROWS_PER_RANK = 16


class Classifier(nn.Module):
    """Under DDP, torch.compile sees only a `forward` of your own: not that of a bare Sequential."""

    def __init__(self, width: int = 512) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(64, width), nn.Linear(width, width)
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 10)

    def forward(self, x: torch.Tensor) -> Any:
        x = nn.functional.gelu(self.first(x))
        return self.head(self.norm(x + nn.functional.silu(self.second(x))))


def train(
    model: nn.Module, call: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor, y: torch.Tensor
) -> None:
    """Takes a step for each batch along the first dim."""
    optimiser = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    for inputs, labels in zip(x, y, strict=True):
        optimiser.zero_grad()
        nn.functional.cross_entropy(call(inputs), labels).backward()
        optimiser.step()


def main() -> None:
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    model = Classifier()
    alone = copy.deepcopy(model)
    x = torch.randn(STEPS, ranks * ROWS_PER_RANK, 64)
    y = torch.randint(10, x.shape[:2])

    # PyTorch cuts the graph at DDP's buckets, and averages the gradients between the regions.
    compiled = torch.compile(DistributedDataParallel(model), backend="tallow")
    train(model, compiled, x.chunk(ranks, 1)[rank], y.chunk(ranks, 1)[rank])

    train(alone, alone, x, y)
    torch.testing.assert_close(model.state_dict(), alone.state_dict())
    print(f"rank {rank}: after {STEPS} steps the weights agree with one process's")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
