"""`tallow.quantize`: the eager copy, its accuracy, and that it compiles to the same answers."""

import copy
import pickle

import gguf
import pytest
import safetensors.torch
import torch
import transformers as hf
from torch import nn
from transformers.pytorch_utils import Conv1D

import architectures
import tallow
from bench.harness.samples import passages
from generating import padded, tiny_model, with_logits
from harness import Net, check
from tallow._quantize.ops import pack_codes, round_activations, unpack_codes
from tallow._quantize.rounding import Format, round_matrix
from tallow.dynamo import tallow_backend

pytestmark = pytest.mark.usefixtures("_without_gradients")


@pytest.fixture
def _without_gradients():
    with torch.no_grad():
        yield


def distance(x, reference):
    return float((x.float() - reference.float()).norm() / reference.float().norm())


def formats(model):
    report = model.quantization_report
    return {x.name: (x.weights, x.activations) for x in (*report.quantized, *report.left)}


def correlated(rows, width):
    """Inputs that lie near a few directions, and have two huge channels."""
    mix = torch.randn(6, width, generator=torch.Generator().manual_seed(1))
    x = torch.randn(rows, 6) @ mix + 0.3 * torch.randn(rows, width)
    x[:, [3, 20]] *= 40
    return x


class OwnForward(nn.Linear):
    def forward(self, x):
        return x @ self.weight.T * 2


def every_layer():
    def step(self, x, ids, image):
        layers = self.linear, self.conv1d, self.own, self.narrow
        return *(f(x.to(f.bias.dtype)) for f in layers), self.table(ids), self.conv(image)

    layers = {"linear": nn.Linear(75, 40), "conv1d": Conv1D(24, 75), "own": OwnForward(75, 20)}
    layers |= {"narrow": nn.Linear(75, 2), "table": nn.Embedding(9, 70), "conv": nn.Conv2d(4, 6, 3)}
    arguments = torch.randn(2, 5, 75), torch.randint(9, (2, 3)), torch.randn(1, 4, 6, 6)
    return Net(step, **layers).eval(), arguments


@pytest.mark.parametrize("bits", range(1, 8))
def test_packing_loses_nothing(bits):
    for least, dtype in (0, torch.uint8), (-(1 << bits - 1), torch.int8):
        codes = torch.randint(least, least + (1 << bits), (2, 3, 37)).to(dtype)
        assert unpack_codes(pack_codes(codes, bits, least), bits, least, 37).equal(codes)
        assert pack_codes(codes[..., :32], bits, least).shape == (2, 3, 4 * bits)


@pytest.mark.parametrize(("dtype", "most"), [("int8", 0.012), ("int4", 0.11)])
@pytest.mark.parametrize("float_type", [torch.float32, torch.float16, torch.bfloat16])
def test_each_kind_of_layer_is_near_its_floats(dtype, most, float_type):
    model, (x, ids, image) = every_layer()
    model, arguments = model.to(float_type), (x, ids, image.to(float_type))
    quantized = tallow.quantize(model, dtype)
    assert all(x.dim() == 1 for x in quantized.parameters())
    for actual, expected in zip(quantized(*arguments), model(*arguments), strict=True):
        assert actual.dtype is float_type
        assert 0 < distance(actual, expected) < most
    assert quantized.conv1d.weight.dtype is float_type
    assert distance(quantized.conv1d.weight, model.conv1d.weight) < most


@pytest.mark.every_target
def test_layers_compile_to_eagers_answers():
    model, (x, ids, image) = every_layer()
    x[0, 0], x[0, 1, 70], x[0, 2, 3], x[0, 3] = 0, torch.nan, -torch.inf, x[0, 3] * 1e-38
    parts = nn.ModuleList(tallow.quantize(model, dtype) for dtype in ("int8", "int4"))
    for linear, *_ in (part(x, ids, image) for part in parts):
        assert linear[0, 0].equal(model.linear.bias)
        assert linear.isnan().all(2).tolist() == [[False, True, True, False, False], [False] * 5]
    check(Net(lambda self, *args: [f(*args) for f in self.parts], parts=parts), x, ids, image)


def test_the_model_is_left_alone_and_the_copy_is_its_own():
    model = tiny_model("gpt2", n_layer=1).train()
    before, random_state = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    quantized = tallow.quantize(model, "int4")
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert torch.get_rng_state().equal(random_state)
    assert type(model.lm_head) is nn.Linear and model.training and quantized.training
    assert quantized.lm_head.weight_quantized is quantized.transformer.wte.weight_quantized

    ids = padded(7)["input_ids"]
    expected = quantized.eval()(ids).logits
    assert tallow.quantize(model, "int4").eval()(ids).logits.equal(expected)
    for parameter in model.parameters():
        parameter.normal_()
    other = tallow.quantize(model, "int4").eval()
    other.load_state_dict(quantized.state_dict())
    for twin in quantized, other, copy.deepcopy(quantized), pickle.loads(pickle.dumps(quantized)):
        assert twin(ids).logits.equal(expected)
    half = quantized.bfloat16()(ids).logits
    assert half.dtype is torch.bfloat16 and distance(half, expected) < 0.05


def test_the_report_says_what_was_left():
    model = nn.ModuleDict({"good": nn.Linear(64, 64), "small": nn.Linear(4, 64)})
    model.update({"damaged": nn.Linear(64, 8), "table": nn.Embedding(4, 32, max_norm=1)})
    model["other"] = nn.Bilinear(16, 16, 2)
    model["damaged"].weight[3, 5] = torch.inf
    quantized = tallow.quantize(model, "int4")
    assert formats(quantized) == {
        "good.weight": ("4 bits in blocks of 32", "8 bits in blocks of 32"),
        "small.weight": ("left: it has fewer than 16 inputs", "float"),
        "damaged.weight": ("left: it has a NaN or an infinity", "float"),
        "table.weight": ("left: `max_norm` writes to it", "float"),
        "other.weight": ("left: its module is of another kind", "float"),
    }
    report = quantized.quantization_report
    assert report.quantized[0].bytes_after == 64 * (32 + 2 * 2)
    assert report.bytes_after == sum(x.nbytes for x in quantized.state_dict().values())
    assert "int4: quantised 1 of 5 matrices" in str(report)
    assert quantized["damaged"].weight is not model["damaged"].weight


@pytest.mark.parametrize(
    ("arguments", "calibration", "message"),
    [
        ((torch.relu, "int8"), None, "must be a module"),
        ((nn.Linear(16, 16), "int3"), None, "'int8' or 'int4', not 'int3'"),
        ((nn.LazyLinear(16), "int8"), None, "lazy layers"),
        ((nn.Linear(3, 3), "int8"), None, "'weight': it has fewer than 16"),
        ((nn.Linear(16, 16), "int8"), [], "is empty"),
        ((nn.Linear(16, 16), "int8"), "some text", "list of the model's inputs"),
        ((nn.Linear(16, 16), "int8"), [torch.ones(16), torch.ones(5)], "calibration sample 1"),
    ],
)
def test_bad_arguments_are_refused(arguments, calibration, message):
    with pytest.raises(tallow.ArgumentError, match=message):
        tallow.quantize(*arguments, calibration=calibration)


def test_a_quantised_model_is_refused():
    with pytest.raises(tallow.ArgumentError, match="quantised already"):
        tallow.quantize(tallow.quantize(nn.Linear(16, 16), "int8"), "int4")


@pytest.mark.parametrize("size", [0, 1e-30, 1e-7, 1e7, 1e30])
def test_weights_of_any_size_keep_their_accuracy(size):
    model, x = nn.Linear(64, 32, bias=False), torch.randn(40, 64)
    model.weight[1], model.weight[:, 2] = 0, 0
    expected = model(x)
    model.weight *= size
    for calibration in None, x:
        actual = tallow.quantize(model, "int4", calibration=calibration)(x)
        assert distance(actual / size, expected) < 0.13 if size else not actual.any()


def test_gradients_go_straight_through():
    model, x = nn.Linear(40, 24), correlated(32, 40)
    quantized = tallow.quantize(model, "int4", calibration=x)
    with torch.enable_grad():
        quantized(x.requires_grad_()).sum().backward()
    torch.testing.assert_close(x.grad[0], quantized.weight.sum(0))


def test_a_transformer_layer_calls_its_quantised_layers():
    model = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval()
    quantized, x = tallow.quantize(model, "int8"), torch.randn(2, 5, 32)
    assert distance(quantized(x), model(x)) < 0.01
    assert formats(quantized)["self_attn.out_proj.weight"] == ("8 bits per channel", "float")
    assert tallow.export_mlir(quantized, (x,)).count("aten.round") == 2


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_calibration_halves_the_error(dtype):
    model, x = nn.Linear(100, 120), correlated(64, 100)
    samples = [
        correlated(200, 100),
        {"input": correlated(9, 100)},
        (torch.full((100,), torch.nan),),
    ]
    calibrated = tallow.quantize(model, dtype, calibration=iter(samples))
    assert (
        distance(calibrated(x), model(x)) < distance(tallow.quantize(model, dtype)(x), model(x)) / 2
    )


@pytest.mark.parametrize("block", [0, 32])
def test_columns_make_up_for_each_others_errors(block):
    weight, x = torch.randn(50, 150), torch.randn(400, 10) @ torch.randn(10, 150)

    def error(hessian):
        codes, scale = round_matrix(weight, Format(4, block), hessian=hessian)
        rounded = codes * scale.float().repeat_interleave(block or 150, 1)[:, :150]
        return distance(x @ rounded.T, x @ weight.T)

    assert error(x.T @ x) < error(None) / 2


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.ModuleList(nn.Conv2d(16, 16, 3, padding=1, bias=False) for _ in range(2))
        self.norms = nn.ModuleList(nn.BatchNorm2d(16) for _ in range(2))

    def forward(self, x):
        y = self.convs[1](self.norms[0](self.convs[0](x)).relu())
        return (self.norms[1](y) + y + x).relu()  # The second norm is not alone in reading y.


def test_calibration_makes_convolutions_static():
    model = nn.Sequential(nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), Residual())
    model(torch.randn(4, 3, 12, 12) + 1)
    x = torch.randn(2, 3, 12, 12)
    quantized = tallow.quantize(
        model.eval(), "int8", calibration=torch.randn(4, 8, 3, 12, 12).unbind()
    )
    assert set(formats(quantized).values()) == {("8 bits per channel", "8 bits, static")}
    modules = dict(quantized.named_modules())
    assert [k for k, x in modules.items() if isinstance(x, nn.BatchNorm2d)] == ["3.norms.1"]
    assert [k for k, x in modules.items() if hasattr(x, "input_scale")] == ["0", "3", "3.convs.1"]
    error = distance(quantized(x), model(x))
    assert error < 0.03
    x[0, 0, 0, :3] = torch.tensor([torch.nan, torch.inf, -1e30])
    compiled = tallow.compile(pickle.loads(pickle.dumps(quantized)), (x,))
    assert distance(compiled(x), quantized(x)) < error / 10


def test_layers_that_share_an_input_round_it_once():
    quantized = tallow.quantize(tiny_model("llama", num_hidden_layers=1), "int8")
    attention = quantized.model.layers[0].self_attn
    q, k, o = (x.weight_quantized for x in (attention.q_proj, attention.k_proj, attention.o_proj))
    assert q.transform is k.transform is not o.transform
    x = torch.randn(3, 48)
    assert round_activations(q.transform(x), 0).shape == (3, 64)


def check_generator(generator, quantized, model):
    """One code that rounds the other way moves all later logits, so they are not equal."""
    arguments = padded(9, 4) | {"max_new_tokens": 1}
    actual, eager, floats = (with_logits(x, **arguments)[1] for x in (generator, quantized, model))
    assert distance(actual, eager) < distance(eager, floats) / 2


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [
        ("mixtral", "int4"),
        *(
            pytest.param(kind, dtype, marks=pytest.mark.sweep)
            for kind in ("gpt2", "gemma2", "falcon", "bloom", "opt", "gpt_oss", "qwen2_moe", "t5")
            for dtype in ("int8", "int4")
        ),
    ],
)
def test_generators(kind, dtype):
    auto = hf.AutoModelForSeq2SeqLM if kind == "t5" else hf.AutoModelForCausalLM
    model = tiny_model(kind, auto, **({"num_hidden_layers": 1} if kind == "mixtral" else {}))
    quantized = tallow.quantize(model, dtype)
    assert all(
        "gate" in x.name or "router" in x.name or "bias" in x.name
        for x in quantized.quantization_report.left
    )
    generator = tallow.compile_generator(quantized, max_length=32, max_batch=2)
    check_generator(generator, quantized, model)


def test_a_model_on_the_meta_device_is_quantised_from_its_checkpoint(tmp_path):
    def build():
        return nn.Sequential(nn.Linear(40, 48), nn.ReLU()).eval()

    model, x = build(), correlated(20, 40)
    safetensors.torch.save_file(model.state_dict(), tmp_path / "model.safetensors")
    with tallow.meta_parameters():
        waiting = tallow.quantize(build(), "int4", calibration=x)
    compiled = tallow.compile_checkpoint(waiting, (x,), tmp_path, tmp_path / "module")
    assert distance(compiled(x), tallow.quantize(model, "int4", calibration=x)(x)) < 1e-3
    with pytest.raises(tallow.ArgumentError, match="quantised only by compile_checkpoint"):
        waiting(x)


@pytest.mark.sweep
def test_a_generator_is_quantised_from_its_checkpoint(tmp_path):
    model = tiny_model("llama", tie_word_embeddings=True)
    model.save_pretrained(tmp_path)
    with torch.device("meta"):
        waiting = tallow.quantize(type(model)(model.config).eval(), "int4")
    generator = tallow.compile_generator(waiting, max_length=32, max_batch=2, checkpoint=tmp_path)
    check_generator(generator, tallow.quantize(model, "int4"), model)


@pytest.mark.sweep
@pytest.mark.parametrize("name", architectures.ARCHITECTURES)
def test_architectures_stay_near_their_floats(name):
    model, inputs = architectures.build(name)
    arguments = inputs()
    expected = model(**arguments)[0]
    for calibration in None, [inputs() for _ in range(8)]:
        for dtype, most in ("int8", 0.1), ("int4", 0.6):
            quantized = tallow.quantize(model, dtype, calibration=calibration)
            assert distance(quantized(**arguments)[0], expected) < most


@pytest.mark.sweep
def test_every_route_takes_the_copy(tmp_path):
    x, other = correlated(20, 40), correlated(3, 40)
    model = tallow.quantize(nn.Sequential(nn.Linear(40, 48)).eval(), "int4", calibration=x)
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(model, (x,), dynamic_shapes=shapes), tmp_path / "a.pt2")
    dynamic = tallow.compile(model, (x,), dynamic_shapes=shapes)
    dynamic.save(tmp_path / "module")
    routes = [
        dynamic,
        tallow.load(tmp_path / "module"),
        tallow.compile(torch.export.load(tmp_path / "a.pt2")),
        tallow.compile_methods(model, {"forward": (other,)}).forward,
        torch.compile(model, backend=tallow_backend, fullgraph=True),
    ]
    for route in routes:
        assert distance(route(other), model(other)) < 1e-3
    assert dynamic(x[:0]).shape == model(x[:0]).shape == (0, 48)


@pytest.mark.sweep
def test_a_pretrained_model_is_nearer_to_float_than_in_ggufs_formats():
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    model = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    ids = torch.cat(passages(hf.AutoTokenizer.from_pretrained(name), 4, 128, held_out=True))
    expected = model(ids).logits.log_softmax(-1)

    def divergence(other):
        return float(
            (expected.exp() * (expected - other(ids).logits.log_softmax(-1))).sum(-1).mean()
        )

    def as_in_llama_cpp(kind):
        twin = copy.deepcopy(model)
        for layer in (x for x in twin.modules() if isinstance(x, nn.Linear)):
            own = gguf.GGMLQuantizationType["Q8_0" if layer is twin.lm_head else kind]
            values = gguf.dequantize(gguf.quantize(layer.weight.detach().numpy(), own), own)
            layer.weight.copy_(torch.from_numpy(values))
            layer.register_forward_pre_hook(lambda _, args: round_activations(args[0], 32))
        return twin

    for dtype, kind, mebibytes in ("int8", "Q8_0", 136), ("int4", "Q4_0", 85):
        quantized = tallow.quantize(model, dtype)
        assert quantized.quantization_report.bytes_after < mebibytes << 20
        assert divergence(quantized) < divergence(as_in_llama_cpp(kind))
