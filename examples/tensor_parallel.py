"""Shards a compiled LLaMA block among the ranks, and checks it against one eager process.

torchrun --nproc-per-node 2 --master-addr 127.0.0.1 examples/tensor_parallel.py
"""

import copy
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from transformers.models.llama import modeling_llama as llama

# Each rank has some of the heads and of the hidden units. A row-wise layer ends in an all-reduce.
PLAN = {
    "self_attn.[qkv]_proj": ColwiseParallel(),
    "self_attn.o_proj": RowwiseParallel(),
    "mlp.gate_proj": ColwiseParallel(),
    "mlp.up_proj": ColwiseParallel(),
    "mlp.down_proj": RowwiseParallel(),
}


def result_and_gradients(block: Any, x: torch.Tensor, rotation: Any) -> list[torch.Tensor]:
    y = block(x, position_embeddings=rotation)
    gradients = torch.autograd.grad(y.square().mean(-1).sum(), [x, *block.parameters()])
    return [y, *(g.full_tensor() if isinstance(g, DTensor) else g for g in gradients)]


def main() -> None:
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))

    torch.manual_seed(0)
    config = llama.LlamaConfig(
        hidden_size=256,
        intermediate_size=704,
        num_attention_heads=8,
        num_key_value_heads=4,
        attn_implementation="sdpa",
    )
    whole = llama.LlamaDecoderLayer(config, layer_idx=0)
    x = torch.randn(2, 16, config.hidden_size, requires_grad=True)
    rotation = llama.LlamaRotaryEmbedding(config)(x, torch.arange(x.shape[1])[None])

    sharded = parallelize_module(copy.deepcopy(whole), mesh, PLAN)
    compiled = torch.compile(sharded, backend="tallow", fullgraph=True)

    torch.testing.assert_close(
        result_and_gradients(compiled, x, rotation), result_and_gradients(whole, x, rotation)
    )
    print(f"rank {dist.get_rank()}: the result and the gradients agree with one process's")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
