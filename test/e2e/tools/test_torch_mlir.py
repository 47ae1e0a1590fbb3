"""IR from the torch-mlir package runs unchanged, and Tallow's torch IR goes through it."""

import functools

import pytest
import torch
import transformers as hf
from torch import nn
from torch._higher_order_ops import while_loop
from torch.export import Dim
from torch.nn.attention import flex_attention as flex
from torch_mlir import fx

import tallow
from harness import Net, assert_agrees
from stacks import through_torch_mlir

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


def swept(*values):
    return [pytest.param(value, marks=pytest.mark.sweep) for value in values]


both_outputs = pytest.mark.parametrize("output_type", ["raw", *swept("torch")])


@both_outputs
@pytest.mark.parametrize("build", [llama, resnet, *swept(bert, bloom)])
def test_models(build, output_type):
    model, x = build()
    assert_agrees(compile_export(model, x, output_type=output_type), model, x)


def test_a_batch_norm_in_training():
    model, x = nn.BatchNorm1d(4).requires_grad_(False), torch.randn(6, 4)
    text = str(fx.export_and_import(model, x, decomposition_table={}))
    assert "torch.aten.add_" in text
    assert_agrees(tallow.compile_mlir(text), model, x)


def separable():
    layers = [nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.SiLU(), nn.MaxPool2d(3, 2, 1)]
    layers += [nn.Conv2d(8, 16, 3, 1, 1, groups=8), nn.AvgPool2d(2), nn.Conv2d(16, 6, 1, groups=2)]
    return nn.Sequential(*layers), torch.randn(2, 3, 24, 16)


@functools.cache
def lowered(build, output_type, dynamic_dim=None):
    model, x = build()
    shapes = None if dynamic_dim is None else [{dynamic_dim: Dim("n", min=2, max=64)}]
    model.eval().requires_grad_(False)
    module = fx.export_and_import(model, x, output_type=output_type, dynamic_shapes=shapes)
    return model, x, str(module)


def assert_attention_is_fused(text, target):
    pipeline = f"tallow-{'cpu' if target == 'cpu' else 'gpu'}-kernels-pipeline"
    assert "@attention" in tallow.run_pipeline(text, pipeline)


@pytest.mark.every_target
@pytest.mark.parametrize(
    ("build", "output_type"),
    [
        (bert, "linalg-on-tensors"),
        (separable, "tosa"),
        *(
            pytest.param(build, output_type, marks=pytest.mark.sweep)
            for build, output_type in [
                *((x, "linalg-on-tensors") for x in (llama, bloom, resnet, separable)),
                *((x, "tosa") for x in (bert, llama, resnet)),
            ]
        ),
    ],
)
def test_its_linalg_and_tosa_run_on_each_back_end(build, output_type, each_target):
    model, x, text = lowered(build, output_type)
    assert_agrees(tallow.compile_mlir(text), model, x)
    if build in (bert, llama):
        assert_attention_is_fused(text, each_target)


@pytest.mark.parametrize("dim", [1, *swept(0)])
@pytest.mark.parametrize("build", [llama, *swept(bert)])
def test_its_linalg_with_a_dynamic_size(build, dim, each_target):
    model, x, text = lowered(build, "linalg-on-tensors", dim)
    compiled = tallow.compile_mlir(text)
    for ids in (x, tokens(2, 13) if dim else tokens(5, 8)):
        assert_agrees(compiled, model, ids)
    for target in ("cpu", "gpu"):
        assert_attention_is_fused(text, target)


def test_its_tm_tensor_ops_and_its_seed():
    def step(_, x, index):
        attended = nn.functional.scaled_dot_product_attention(x[None], x[None], x[None], scale=0.3)
        return x.cumsum(1), *x.sort(1), x.scatter_add(1, index, x), attended, torch.rand_like(x)

    args = torch.randn(3, 8), torch.randint(8, (3, 5))
    compiled = compile_export(
        Net(step), *args, output_type="linalg-on-tensors", decomposition_table={}
    )
    assert_agrees(lambda *x: compiled(*x)[:-1], lambda *x: step(None, *x)[:-1], *args)
    assert not torch.equal(compiled(*args)[-1], compiled(*args)[-1])


@pytest.mark.parametrize(
    ("build", "backend"),
    [
        (resnet, "tosa"),
        pytest.param(bert, "tosa", marks=pytest.mark.sweep),
        pytest.param(llama, "linalg-on-tensors", marks=pytest.mark.sweep),
    ],
)
def test_tallows_torch_output_goes_through_it_and_comes_back(build, backend):
    model, x = build()
    text = through_torch_mlir(tallow.export_mlir(model.eval(), (x,)), backend)
    assert_agrees(tallow.compile_mlir(text), model, x)


@pytest.mark.sweep
def test_tallows_dynamic_torch_output_goes_through_it():
    model, x = bert()
    shapes = [{0: Dim("batch", max=8), 1: Dim("length", max=64)}]
    text = tallow.export_mlir(model.eval(), (x,), dynamic_shapes=shapes)
    compiled = tallow.compile_mlir(through_torch_mlir(text, "linalg-on-tensors"))
    assert_agrees(compiled, model, tokens(3, 13))


@pytest.mark.sweep
@both_outputs
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(dtype, output_type):
    model, x = llama(dtype)
    assert_agrees(compile_export(model, x, output_type=output_type), model, x)


@both_outputs
@pytest.mark.parametrize("build", [bert, *swept(llama)])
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


def test_a_remainder_of_sizes_has_pythons_sign():
    class Scale(nn.Module):
        def forward(self, x):
            return x * ((3 - x.shape[0]) % 4)

    compiled = compile_export(Scale(), torch.ones(6), dynamic_shapes=({0: Dim.DYNAMIC},))
    assert compiled(torch.ones(9)).tolist() == [2] * 9


def alibi(score, _batch, head, query, key):
    return (score / 20).tanh() * 20 + (key - query) * (head + 1) * 0.1


def near(_batch, _head, query, key):
    return (query - key).abs() < 3


def before(_batch, _head, query, key):
    return key < query  # The first row is empty.


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_flex_attention(dtype):
    blocks = flex.create_block_mask(flex.and_masks(near, before), 1, 1, 8, 8, device="cpu")

    def attend(_, q, k, v):
        return flex.flex_attention(q, k, v, alibi, blocks, enable_gqa=True, return_lse=True)

    model = Net(attend)
    operands = [torch.randn(2, heads, 8, 16, dtype=dtype) for heads in (4, 2, 2)]
    assert_agrees(compile_export(model, *operands), model, *operands)
