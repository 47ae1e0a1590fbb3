"""Small models as PyTorch's exporter writes them, with dynamic sizes, against ONNX Runtime."""

import io

import onnx
import pytest
import torch
import transformers as hf
from torch import nn

from onnx_graphs import check_onnx

pytestmark = pytest.mark.filterwarnings("ignore")

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
TEXT = {**SIZES, "intermediate_size": 32, "vocab_size": 50}


class Call(nn.Module):
    def __init__(self, model, call):
        super().__init__()
        self.model, self.call = model, call

    def forward(self, *inputs):
        return self.call(self.model, *inputs)


def check_export(model, call, dims, *calls, opset=17):
    """The first call is the example. `dims` names the dynamic ones of each input."""
    names, file = [f"x{i}" for i in range(len(dims))], io.BytesIO()
    axes = dict(zip(names, dims, strict=True))
    options = {"input_names": names, "dynamic_axes": axes, "opset_version": opset, "dynamo": False}
    torch.onnx.export(Call(model, call).eval(), calls[0], file, **options)
    check_onnx(onnx.load_from_string(file.getvalue()), *calls, tolerance=1e-3)


def sentences(batch, length):
    return torch.randint(3, 50, (batch, length)), (torch.arange(length) < 6).long().repeat(batch, 1)


@pytest.mark.sweep
@pytest.mark.parametrize(
    "config",
    [
        hf.RobertaConfig(**TEXT),
        hf.DebertaV2Config(**TEXT, relative_attention=True, pos_att_type=["c2p", "p2c"]),
        hf.MPNetConfig(**TEXT),
        hf.GPT2Config(**TEXT, use_cache=False),
    ],
    ids=lambda config: config.model_type,
)
def test_text_models(config):
    check_export(
        hf.AutoModel.from_config(config),
        lambda model, ids, mask: model(ids, attention_mask=mask).last_hidden_state,
        [{0: "batch", 1: "length"}] * 2,
        *(sentences(2, 5), sentences(1, 1), sentences(3, 9)),
        opset=14,
    )


@pytest.mark.sweep
def test_a_decoder_with_its_cache():
    def step(model, ids, mask, positions, keys, values):
        cache = hf.DynamicCache()
        cache.update(keys, values, 0)
        logits = model(ids, mask, positions, cache).logits
        return logits, cache.layers[0].keys

    def call(new, past):
        keys, positions = torch.randn(1, 1, past, 16), torch.arange(past, past + new)[None]
        return sentences(1, new)[0], torch.ones(1, past + new).long(), positions, keys, -keys

    model = hf.LlamaForCausalLM(hf.LlamaConfig(**TEXT, num_key_value_heads=1))
    dims = [{1: "new"}, {1: "total"}, {1: "new"}, {2: "past"}, {2: "past"}]
    check_export(model, step, dims, call(3, 4), call(5, 0), call(1, 5))


@pytest.mark.sweep
@pytest.mark.parametrize(
    "config",
    [
        hf.ViTConfig(**SIZES, intermediate_size=32, image_size=32, patch_size=8),
        hf.SwinConfig(image_size=32, embed_dim=8, depths=[2, 1], num_heads=[1, 2], window_size=4),
        hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1]),
    ],
    ids=lambda config: config.model_type,
)
def test_image_models(config):
    calls = [(torch.randn(batch, 3, 32, 32),) for batch in (2, 1)]
    model = hf.AutoModel.from_config(config)
    check_export(model, lambda model, x: model(x).pooler_output, [{0: "batch"}], *calls)


def test_an_image_to_image_model_of_any_size():
    def call(layers, x):
        small = layers[1](nn.functional.max_pool2d(layers[0](x), 2))
        large = nn.functional.interpolate(small, x.shape[2:], mode="bilinear")
        blocky = nn.functional.interpolate(small, scale_factor=2)
        return torch.cat([large, x], 1), nn.functional.pixel_shuffle(blocky, 2)[:, :, 1:-1]

    layers = nn.ModuleList(
        [nn.Conv2d(3, 8, 3, padding=1, padding_mode="reflect"), nn.GroupNorm(2, 8)]
    )
    calls = (torch.randn(2, 3, 8, 8),), (torch.randn(1, 3, 7, 10),)
    check_export(layers, call, [{0: "batch", 2: "height", 3: "width"}], *calls)
