"""IR from the torch-mlir package runs unchanged. The package is optional."""

import pytest
import torch
import transformers as hf
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim

import tallow
from harness import assert_agrees

fx = pytest.importorskip("torch_mlir.fx")

TEXT = {"vocab_size": 64, "hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}


class FirstOutput(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model
        # torch-mlir's importer finds only the buffers that are in the state dict.
        for part in model.modules():
            part._non_persistent_buffers_set.clear()

    def forward(self, x):
        return self.model(x)[0]


def tokens(batch=2, length=8):
    return torch.randint(4, 64, (batch, length))


def bert():
    return FirstOutput(hf.BertModel(hf.BertConfig(intermediate_size=48, **TEXT))), tokens()


def llama(dtype=torch.float32):
    config = hf.LlamaConfig(intermediate_size=48, num_key_value_heads=2, use_cache=False, **TEXT)
    return FirstOutput(hf.AutoModelForCausalLM.from_config(config, dtype=dtype)), tokens()


def bloom():
    config = hf.BloomConfig(pad_token_id=3, use_cache=False, **TEXT)
    ids = tokens()
    ids[0, 5:] = 3
    return FirstOutput(hf.BloomForSequenceClassification(config)), ids


def resnet():
    config = hf.ResNetConfig(embedding_size=8, hidden_sizes=[16, 32], depths=[1, 1], num_labels=5)
    return FirstOutput(hf.ResNetForImageClassification(config)), torch.randn(1, 3, 32, 32)


def compile_export(model, *args, **options):
    model.eval().requires_grad_(False)
    return tallow.compile_mlir(str(fx.export_and_import(model, *args, **options)))


both_outputs = pytest.mark.parametrize("output_type", ["raw", "torch"])


@both_outputs
@pytest.mark.parametrize("build", [bert, llama, bloom, resnet])
def test_models(build, output_type):
    model, x = build()
    assert_agrees(compile_export(model, x, output_type=output_type), model, x)


@pytest.mark.every_target
@pytest.mark.parametrize("build", [bert, bloom, resnet])
def test_its_linalg_runs_on_each_back_end(build, each_target):
    model, x = build()
    assert_agrees(compile_export(model, x, output_type="linalg-on-tensors"), model, x)


@both_outputs
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype, output_type):
    if dtype == torch.bfloat16:
        pytest.importorskip("ml_dtypes", reason="torch-mlir needs it for bfloat16")
    model, x = llama(dtype)
    assert_agrees(compile_export(model, x, output_type=output_type), model, x)


@both_outputs
@pytest.mark.parametrize("build", [bert, llama])
def test_symbolic_shapes(build, output_type):
    model, x = build()
    compiled = compile_export(
        model,
        x,
        output_type=output_type,
        dynamic_shapes=[{0: Dim("batch", max=8), 1: Dim("length", max=64)}],
        import_symbolic_shape_expressions=True,
    )
    assert_agrees(compiled, model, x)
    assert_agrees(compiled, model, tokens(3, 13))


@both_outputs
def test_while_loop(output_type):
    class Halve(nn.Module):
        def forward(self, x):
            return while_loop(lambda i, x: x.sum() > 1, lambda i, x: (i + 1, x / 2), (x[0] * 0, x))

    x = torch.rand(5) + 9
    assert_agrees(compile_export(Halve(), x, output_type=output_type), Halve(), x)
