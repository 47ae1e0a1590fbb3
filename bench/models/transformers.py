"""Transformers of padded text and of images, and a state-space model."""

from typing import Any

import torch
import transformers as hf
from torch import Tensor, nn

from bench.models.registry import model
from bench.workloads import FirstOutput, Workload, tokens, with_statistics


class Masked(nn.Module):
    def __init__(self, network: hf.PreTrainedModel) -> None:
        super().__init__()
        self.network = network

    def forward(self, ids: Tensor, mask: Tensor) -> Any:
        return self.network(ids, attention_mask=mask)[0]


def padded(network: hf.PreTrainedModel, batch: int, length: int) -> Workload:
    """Sentences of up to `length` tokens, of which the shortest has a third as many."""
    (ids,) = tokens(batch, length, network.config.vocab_size)
    mask = torch.arange(length) < torch.linspace(length, length // 3, batch)[:, None]
    return Masked(network), (ids * mask, mask.long())


@model((0, 1), (0, 1))
def minilm_padded() -> Workload:
    config = hf.BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    return padded(hf.BertModel(config), 32, 40)


@model((0, 1), (0, 1))
def qwen_padded() -> Workload:
    """Three layers of Qwen3's kind, as an embedding model."""
    heads = {"num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64}
    sizes = {"vocab_size": 32000, "hidden_size": 512, "intermediate_size": 1536}
    config = hf.Qwen3Config(num_hidden_layers=3, use_cache=False, **heads, **sizes)
    return padded(hf.Qwen3Model(config), 2, 640)


@model((0, 1), (0, 1), held_out=True)
def deberta_padded() -> Workload:
    """Half of the layers of DeBERTa-v3-xsmall."""
    sizes = {"vocab_size": 32000, "hidden_size": 384, "intermediate_size": 1536}
    positions = {"relative_attention": True, "position_buckets": 256, "share_att_key": True}
    config = hf.DebertaV2Config(
        num_hidden_layers=6,
        num_attention_heads=6,
        pos_att_type=["p2c", "c2p"],
        **sizes,
        **positions,
    )
    return padded(hf.DebertaV2Model(config), 4, 128)


@model((0, 1), (0, 1), held_out=True)
def t5_encoder_padded() -> Workload:
    """T5-small's."""
    return padded(hf.T5EncoderModel(hf.T5Config()), 8, 64)


@model((0,))
def mamba() -> Workload:
    config = hf.MambaConfig(vocab_size=32000, num_hidden_layers=2, use_cache=False)
    return FirstOutput(hf.MambaModel(config)), tokens(1, 64, 32000)


@model((0,))
def swin() -> Workload:
    network = hf.SwinForImageClassification(hf.SwinConfig(num_labels=1000))
    return FirstOutput(network), (torch.randn(1, 3, 224, 224),)


@model((0, 2, 3))
def segformer() -> Workload:
    network = hf.SegformerForSemanticSegmentation(hf.SegformerConfig(num_labels=150))
    return with_statistics(FirstOutput(network), torch.randn(1, 3, 384, 384))


@model((0,), held_out=True)
def mobilevit() -> Workload:
    network = hf.MobileViTForImageClassification(hf.MobileViTConfig(num_labels=1000))
    return with_statistics(FirstOutput(network), torch.randn(1, 3, 256, 256))


@model((0,), held_out=True)
def detr() -> Workload:
    """With ResNet-18, and three layers on each side."""
    stages = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "out_features": ["stage4"]}
    backbone = hf.ResNetConfig(layer_type="basic", **stages)
    config = hf.DetrConfig(backbone_config=backbone, encoder_layers=3, decoder_layers=3)
    network = hf.DetrForObjectDetection(config)
    config.is_encoder_decoder = False  # Its decoder makes its own queries.
    return FirstOutput(network), (torch.randn(1, 3, 320, 416),)
