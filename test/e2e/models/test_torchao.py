"""Models that torchao has quantised, through each route into the compiler."""

import copy
import io
import platform
import re
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
import torchao.quantization as ao
import transformers
from torch import nn
from torch.export import Dim
from torchao.prototype.quantization.int4.inference_workflow import PrototypeInt4WeightOnlyConfig
from torchao.quantization import MappingType, PerAxis, PerGroup, PerRow, PerTensor
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

import tallow
from harness import Net, OnTargets, assert_agrees, check
from lowerings import for_dtypes
from routes import compile_by

SHIFTED = MappingType.ASYMMETRIC
INT4 = ao.IntxWeightOnlyConfig(weight_dtype=torch.int4, granularity=PerGroup(32))
COMMON = {
    "int8": ao.Int8WeightOnlyConfig(),
    "int8 activations": ao.Int8DynamicActivationInt8WeightConfig(),
    "int4": INT4,
    "float8": ao.Float8WeightOnlyConfig(),
    "packed int4": PrototypeInt4WeightOnlyConfig(group_size=32),
    "int4 and int8 activations": ao.Int8DynamicActivationIntxWeightConfig(
        weight_dtype=torch.int4, weight_granularity=PerGroup(32)
    ),
}
OTHERS = {
    "int8 tensor": ao.Int8WeightOnlyConfig(granularity=PerTensor()),
    "int8 groups": ao.Int8WeightOnlyConfig(granularity=PerGroup(16)),
    "int8 tensors": ao.Int8DynamicActivationInt8WeightConfig(granularity=PerTensor()),
    "shifted activations": ao.Int8DynamicActivationInt8WeightConfig(act_mapping_type=SHIFTED),
    "static activations": ao.Int8StaticActivationInt8WeightConfig(
        act_quant_scale=torch.tensor([[0.03]]), granularity=[PerTensor(), PerRow()]
    ),
    "float8 e5m2": ao.Float8WeightOnlyConfig(weight_dtype=torch.float8_e5m2),
    "shifted int3": ao.IntxWeightOnlyConfig(
        weight_dtype=torch.int3, granularity=PerGroup(16), mapping_type=SHIFTED
    ),
    "int2 channels": ao.IntxWeightOnlyConfig(weight_dtype=torch.int2, granularity=PerAxis(0)),
    "shifted int6 and int8 activations": ao.Int8DynamicActivationIntxWeightConfig(
        weight_dtype=torch.int6, weight_granularity=PerAxis(0), weight_mapping_type=SHIFTED
    ),
}


def quantized(model, config):
    ao.quantize_(model.eval(), config, lambda x, _: isinstance(x, nn.Linear | nn.Embedding))
    return model


class SideBySide(nn.Module):
    """A layer for each config. Each takes the input itself, so a wrong code cannot hide."""

    def __init__(self, configs, dtype=torch.float32):
        super().__init__()
        layers = {name: quantized(nn.Linear(64, 48, dtype=dtype), x) for name, x in configs.items()}
        self.layers = nn.ModuleDict(layers)

    def forward(self, input):  # FX renames this, as it does in a Sequential.
        return {name: layer(input) for name, layer in self.layers.items()}


def assert_near(actual, expected):
    """A 16-bit result is a few roundings from eager's, and torchao has no float64 to judge by."""
    for name, wanted in expected.items():
        slack = 0 if wanted.dtype is torch.float32 else 2 * torch.finfo(wanted.dtype).eps
        tolerance = max(1e-5, slack * wanted.abs().max().item())
        torch.testing.assert_close(actual[name], wanted, rtol=1e-5, atol=tolerance)


def sweep(*values):
    return [pytest.param(x, marks=pytest.mark.sweep) for x in values]


@pytest.mark.every_target
@torch.no_grad()
def test_common_recipes(tmp_path):
    model, x = SideBySide(COMMON), torch.randn(2, 5, 64)
    check(model, x).save(tmp_path)
    assert_agrees(tallow.load(tmp_path), model, x)


@pytest.mark.sweep
@pytest.mark.every_target
@for_dtypes(torch.float32, torch.bfloat16, torch.float16)
@torch.no_grad()
def test_every_recipe_with_dynamic_shapes(dtype):
    model = SideBySide(COMMON | OTHERS, dtype)
    inputs = [torch.randn(rows, 64).to(dtype) for rows in (5, 1, 33)]
    compiled = OnTargets(model, (inputs[0],), dynamic_shapes=({0: Dim("rows", min=1)},))
    for x in inputs:
        for on_target in compiled.each.values():
            assert_near(on_target(x), model(x))


@for_dtypes(torch.float32, *sweep(torch.bfloat16))
@pytest.mark.parametrize("dynamic", [False, *sweep(True)])
@torch.no_grad()
def test_torch_compile(dtype, dynamic):
    model, x = SideBySide(COMMON, dtype), torch.randn(5, 64).to(dtype)
    assert_near(compile_by("backend", model, dynamic=dynamic, fullgraph=True)(x), model(x))


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file)


@torch.no_grad()
def test_a_saved_program():
    model, x = SideBySide(COMMON), torch.randn(5, 64)
    program = reloaded(torch.export.export(model, (x,)))
    names = list(program.state_dict)
    assert_agrees(tallow.compile(program), model, x)
    assert list(program.state_dict) == names


@pytest.mark.sweep
@pytest.mark.parametrize("recipe", ["torchao", "pt2e"])
@torch.no_grad()
def test_the_command_line_reads_a_saved_program(recipe, tmp_path):
    x = torch.randn(5, 64)
    model = SideBySide(COMMON) if recipe == "torchao" else by_pt2e(nn.Linear(64, 8), x)
    torch.export.save(torch.export.export(model, (x,)), tmp_path / "model.pt2")
    command = [sys.executable, "-m", "tallow", tmp_path / "model.pt2", "-o", tmp_path / "module"]
    subprocess.run(command, check=True)
    assert_agrees(tallow.load(tmp_path / "module"), model, x)


@pytest.mark.sweep
@pytest.mark.parametrize("name", COMMON)
def test_a_generator(name, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 128, "vocab_size": 256}
    config = transformers.LlamaConfig(
        num_hidden_layers=1, num_attention_heads=4, initializer_range=0.2, **sizes
    )
    ao.quantize_(model := transformers.LlamaForCausalLM(config).eval(), COMMON[name])
    tallow.compile_generator(model, max_length=32, max_batch=2).save(tmp_path)
    prompts = torch.randint(3, 256, (2, 7))
    options = {"attention_mask": torch.ones_like(prompts), "max_new_tokens": 8, "do_sample": False}
    expected = model.generate(prompts, **options)
    assert torch.equal(tallow.load(tmp_path).generate(prompts, **options), expected)


@torch.no_grad()
def test_methods_and_lockstep():
    model, x = quantized(nn.Sequential(nn.Linear(64, 8)), INT4), torch.randn(5, 64)
    methods = tallow.compile_methods(model, {"forward": (x,), "__call__": (x[:1],)})
    assert_agrees(methods.forward, model, x)
    assert tallow.lockstep(model, (x,)).agrees


def by_pt2e(model, x, is_dynamic=False):
    config = x86.get_default_x86_inductor_quantization_config(is_dynamic=is_dynamic)
    module = torch.export.export(model.eval(), (x,)).module()
    prepared = prepare_pt2e(module, x86.X86InductorQuantizer().set_global(config))
    prepared(x)
    return convert_pt2e(prepared)


@pytest.mark.every_target
@pytest.mark.parametrize("is_dynamic", [False, True])
@torch.no_grad()
def test_pt2e(is_dynamic):
    layers = {"conv": nn.Conv2d(4, 6, 3, padding=1), "linear": nn.Linear(16, 8)}
    x = torch.randn(2, 4, 16, 16)
    model = by_pt2e(Net(lambda self, x: (self.conv(x), self.linear(x)), **layers), x, is_dynamic)
    program = torch.export.export(model, (x,))
    assert_agrees(OnTargets(program), model, x)


@torch.no_grad()
def test_convolutions_embeddings_and_ops_on_the_subclass_itself():
    conv = nn.Conv2d(32, 8, 3)
    ao.quantize_(conv, INT4, lambda *_: True)
    tables = [quantized(nn.Embedding(50, 64), x) for x in (INT4, COMMON["int8"])]

    def step(self, image, ids):
        looked_up = [table(ids) for table in self.tables]
        return (
            self.conv(image),
            looked_up,
            F.linear(looked_up[0], self.tables[1].weight[8:24].to(torch.float32)),
        )

    model = Net(step, conv=conv, tables=nn.ModuleList(tables))
    image, ids = torch.randn(1, 32, 6, 6), torch.randint(50, (7,))
    also = [(image, ids[:1])]
    check(model, image, ids, dynamic_shapes=((None, {0: Dim.DYNAMIC}),), also=also)


@torch.no_grad()
def test_a_subclass_in_a_region_and_beside_state():
    def step(self, x):
        with torch.enable_grad():
            y = self.layer(x)
        self.total.add_(y.sum(0))
        return self.total * 1

    model = Net(step, {"total": torch.zeros(48)}, layer=quantized(nn.Linear(64, 48), INT4))
    twin, x = copy.deepcopy(model), torch.randn(5, 64)
    compiled = tallow.compile(model, (x,))
    for given in (x, -x):
        torch.testing.assert_close(compiled(given), twin(given))


@pytest.mark.parametrize("config", [INT4, COMMON["int8"]], ids=["int4", "int8"])
def test_tied_weights_stay_single_and_small(config):
    table, head = nn.Embedding(50, 64), nn.Linear(64, 50, bias=False)
    head.weight = table.weight
    model = quantized(nn.Sequential(table, head), config)
    imported = tallow.importer.import_model(model, (torch.arange(3),), {}, None, keep_layouts=True)
    assert [x.dtype for x in imported.weights.values() if x.numel() == 50 * 64] == [torch.int8]
    assert not any("zero_point" in name for name in imported.weights)


BITS = {"int8": 8, "int4": 5, "packed int4": 6, "float8": 8, "shifted int3": 5.5}  # with parameters


@pytest.mark.every_target
@pytest.mark.parametrize("name", ["int4", *sweep(*sorted(BITS.keys() - {"int4"}))])
@torch.no_grad()
def test_a_saved_weight_takes_the_bits_of_its_recipe(name, each_target, tmp_path):
    model = quantized(nn.Linear(512, 128, bias=False), (COMMON | OTHERS)[name])
    tallow.compile(model, (x := torch.randn(3, 512),)).save(tmp_path)
    [weights] = tmp_path.glob("*.safetensors")
    assert weights.stat().st_size * 8 / model.weight.numel() < BITS[name] + 0.25
    assert_agrees(tallow.load(tmp_path), model, x)


@pytest.mark.sweep
@pytest.mark.parametrize("name", sorted(COMMON.keys() - {"packed int4"}))
@torch.no_grad()
def test_a_tied_table_is_saved_once(name, tmp_path):
    table, head = nn.Embedding(256, 512), nn.Linear(512, 256, bias=False)
    table.weight = head.weight
    table = quantized(table, INT4 if "int4" in name else COMMON[name])
    check(nn.Sequential(table, quantized(head, COMMON[name])), torch.arange(7)).save(tmp_path)
    [weights] = tmp_path.glob("*.safetensors")
    assert weights.stat().st_size * 8 / (256 * 512) < (6 if "int4" in name else 8.5)


@pytest.mark.sweep
@pytest.mark.skipif(platform.machine() != "x86_64", reason="it runs AVX2 code")
@torch.no_grad()
def test_every_recipe_without_vnni():
    model, x = SideBySide(COMMON | OTHERS), torch.randn(9, 64)
    assert_agrees(tallow.compile(model, (x,), cpu="avx2"), model, x)


def test_a_function_that_closes_over_a_model_keeps_its_codes():
    model, x = SideBySide(COMMON), torch.randn(5, 64)
    imported = tallow.importer.import_model(lambda x: model(x), (x,), {}, None, keep_layouts=True)
    large = [x.dtype for x in imported.weights.values() if x.numel() >= 48 * 32]
    assert len(large) == len(COMMON)
    assert set(large) == {torch.int8, torch.uint8, torch.float8_e4m3fn}


def test_codes_beyond_their_declared_range_keep_their_values():
    codes, scale = torch.arange(-64, 64, dtype=torch.int8).view(4, 32), torch.rand(4, 1)

    def program(x, given):
        decode = torch.ops.torchao.dequantize_affine
        weights = (decode(each, [1, 32], scale, None, torch.int8, -8, 7) for each in (codes, given))
        return [F.linear(x, weight) for weight in weights]

    arguments = torch.randn(3, 32), codes.clone()
    check(program, *arguments)
    ranges = re.findall(
        r"range = array<i64: (.*)>", tallow.export_mlir(program, arguments, "linalg")
    )
    assert ranges == ["-64, 63", "-128, 127"]


CHANGES = {
    "codes": lambda x: x.qdata.neg_(),
    "zero points that were all 0": lambda x: x.zero_point.add_(1),
    "another scale": lambda x: setattr(x, "scale", x.scale * 2),
    "a setting": lambda x: setattr(x, "activation_quantization", "int8_asym_per_token"),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_a_change_within_a_subclass_is_noticed(change):
    model, x = quantized(nn.Linear(64, 8), INT4), torch.randn(2, 64)
    compiled = check(model, x)
    CHANGES[change](model.weight)
    with pytest.raises(tallow.ChangedError, match="'weight[.]"):
        compiled(x)


@pytest.mark.parametrize("name", ["int8", "int4", *sweep("int8 activations")])
@torch.no_grad()
def test_a_compiled_model_can_still_be_cast(name):
    model, x = quantized(nn.Linear(64, 8, bias=False), COMMON[name]), torch.randn(2, 64)
    compiled = tallow.compile(model, (x,))
    assert_agrees(compiled, model.cpu(), x)
    assert model.to(torch.bfloat16)(x.bfloat16()).dtype is torch.bfloat16
    if name.startswith("int8"):  # Its scale is not cast, so it computes what it did.
        assert_agrees(compiled, model, x)
        model.load_state_dict(quantized(nn.Linear(64, 8, bias=False), COMMON[name]).state_dict())
    with pytest.raises(tallow.ChangedError, match="'weight"):
        compiled(x)


@torch.no_grad()
def test_a_function_that_closes_over_an_embedding():
    table = quantized(nn.Embedding(50, 64), COMMON["int8"])
    ids = torch.randint(50, (7,))
    compiled = check(lambda ids: F.linear(table(ids), table.weight.detach()[8:24]), ids)
    table.weight.qdata.neg_()
    with pytest.raises(tallow.ChangedError, match="weight.qdata"):
        compiled(ids)


def test_a_subclass_is_neither_a_result_nor_an_argument():
    model = Net(lambda self, x: (x, self.layer.weight), layer=quantized(nn.Linear(64, 8), INT4))
    with pytest.raises(tallow.CompileError, match="cannot return a tensor subclass"):
        tallow.compile(model, (torch.ones(1),))
    with pytest.raises(tallow.ArgumentError, match="Int8Tensor cannot be an argument"):
        tallow.compile(F.linear, (torch.ones(64), model.layer.weight))
