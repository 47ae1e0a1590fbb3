"""Small models as PyTorch's exporter writes them, with dynamic sizes, against ONNX Runtime."""

import io

import onnx
import pytest
import torch
import transformers as hf
from onnxruntime import quantization
from onnxruntime.transformers import optimizer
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


def export(model, call, dims, example, opset=17):
    """`dims` names the dynamic ones of each input."""
    names, file = [f"x{i}" for i in range(len(dims))], io.BytesIO()
    axes = dict(zip(names, dims, strict=True))
    options = {"input_names": names, "dynamic_axes": axes, "opset_version": opset, "dynamo": False}
    torch.onnx.export(Call(model, call).eval(), example, file, **options)
    return onnx.load_from_string(file.getvalue())


def check_export(model, call, dims, *calls, opset=17):
    check_onnx(export(model, call, dims, calls[0], opset), *calls, tolerance=1e-3)


def quantized(model, folder):
    onnx.save(model, folder / "float.onnx")
    options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
    quantization.quantize_dynamic(
        folder / "float.onnx", folder / "int8.onnx", extra_options=options
    )
    return onnx.load(folder / "int8.onnx")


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


@pytest.mark.sweep
def test_a_bert_that_onnx_runtime_fused_and_quantised(tmp_path):
    bert = hf.BertModel(hf.BertConfig(**TEXT, attn_implementation="eager"))
    dims, calls = [{0: "batch", 1: "length"}] * 2, (sentences(2, 5), sentences(3, 9))
    model = export(bert, lambda bert, ids, mask: bert(ids, mask)[0], dims, calls[0], 14)
    model = optimizer.optimize_by_fusion(model, "bert", 2, 32).model
    model.opset_import.add(domain="com.microsoft", version=1)
    model = quantized(model, tmp_path)
    assert {"QAttention", "QEmbedLayerNormalization"} <= {x.op_type for x in model.graph.node}
    check_onnx(model, *calls, tolerance=1e-3)


@pytest.mark.sweep
def test_a_quantised_lstm(tmp_path):
    """ONNX Runtime's result has the error of activations that are rounded to 8 bits."""
    calls = (torch.rand(5, 1, 8),), (torch.rand(2, 1, 8),)
    layer = nn.LSTM(8, 12, bidirectional=True)
    model = quantized(export(layer, lambda f, x: f(x)[0], [{0: "time"}], calls[0]), tmp_path)
    assert "DynamicQuantizeLSTM" in {x.op_type for x in model.graph.node}
    check_onnx(model, *calls, tolerance=1 / 255)


class Suppress(torch.autograd.Function):
    @staticmethod
    def forward(_context, _boxes, _scores):
        return torch.zeros(3, 3).long()

    @staticmethod
    def symbolic(graph, boxes, scores):
        settings = (graph.op("Constant", value_t=torch.tensor([x])) for x in (10, 0.4, 0.5))
        return graph.op("NonMaxSuppression", boxes, scores, *settings)


@pytest.mark.sweep
def test_a_detector_in_an_old_opset():
    def detect(head, x):
        cells = head(x).sigmoid().flatten(2).transpose(1, 2)
        boxes = torch.cat([cells[..., :2] * 9, cells[..., :2] * 9 + cells[..., 2:4] * 5], 2)
        scores = cells[..., 4:].transpose(1, 2)
        image, label, box = Suppress.apply(boxes, scores).unbind(1)
        is_sure = scores[image, label, box] > 0.7
        return boxes[image, box][is_sure], label[is_sure]

    calls = (torch.randn(2, 3, 16, 16) * 3,), (torch.zeros(1, 3, 4, 7),)
    dims = [{0: "batch", 2: "height", 3: "width"}]
    check_export(nn.Conv2d(3, 7, 3, 2), detect, dims, *calls, opset=11)


@pytest.mark.sweep
def test_the_exporter_that_uses_torch_export():
    decoder = hf.Qwen2Model(hf.Qwen2Config(**TEXT, num_key_value_heads=1, use_cache=False))
    model = Call(decoder, lambda decoder, ids, mask: decoder(ids, mask)[0]).eval()
    shapes = (dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC),) * 2
    program = torch.onnx.export(model, sentences(2, 5), dynamic_shapes=(shapes,), opset_version=18)
    check_onnx(program.model_proto, sentences(2, 5), sentences(3, 9), tolerance=1e-3)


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
