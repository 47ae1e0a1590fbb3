"""Quantised weights stay small, and integer products are exact with every dot instruction."""

import json
import random
import re
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.export import Dim

import tallow
from harness import check
from quantized import PRODUCTS, K, Products, Weight, activations, assert_sums_agree, codes_of
from tallow._bindings.abi import BUILD


def kernels_of(model, args, target="host", **options):
    text = tallow.export_mlir(model, args, "linalg", embed_weights=False, **options)
    command = [BUILD / "bin" / "tallow-opt", f"--tallow-cpu-kernels-pipeline=target={target}"]
    return subprocess.run(command, input=text, text=True, capture_output=True, check=True).stdout


def saved_bytes(compiled, folder):
    compiled.save(folder)
    (path,) = folder.glob("*.safetensors")
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    offsets = [x["data_offsets"] for name, x in header.items() if ".constant." in name]
    return sum(end - begin for begin, end in offsets)


def test_every_format_has_an_integer_product():
    model, codes = Products(), codes_of((13, K), -128, 127)
    text = kernels_of(model, (codes,))
    assert text.count("instruction =") == len(PRODUCTS) + 1
    assert_sums_agree(tallow.compile_mlir(text, weights=model.state_dict())(codes), model(codes))


@pytest.mark.parametrize("target", ["avx512vnni", "avx512", "avxvnni", "avx2", "generic"])
def test_each_targets_kernels_are_exact(target):
    """On a CPU that lacks the target's instruction, its kernels run with plain arithmetic."""
    model, codes = Products([PRODUCTS[i] for i in (1, 3, 4, 5, 6, 11)]), codes_of((7, K), -128, 127)
    compiled = tallow.compile_mlir(kernels_of(model, (codes,), target), weights=model.state_dict())
    assert_sums_agree(compiled(codes), model(codes))


@pytest.mark.skipif("avx_vnni" not in Path("/proc/cpuinfo").read_text(), reason="needs AVX-VNNI")
def test_the_build_for_avxvnni_runs_that_instruction(tmp_path):
    """The host's build would give it AVX-512's encoding, or plain arithmetic."""
    model, codes = Products([PRODUCTS[i] for i in (1, 4, 11)]), codes_of((7, K), -128, 127)
    tallow.compile(model, (codes,), cpu="avxvnni").save(tmp_path)
    (code,) = tmp_path.glob("*.so")
    listing = subprocess.check_output(["llvm-objdump-22", "-d", code], text=True)
    assert re.search(r"\{vex\}\s+vpdpbusd", listing) and "zmm" not in listing
    loaded = tallow.load(tmp_path)
    assert loaded.instruction_set == "avxvnni"
    assert_sums_agree(loaded(codes), model(codes))


@pytest.mark.parametrize("config", ['instruction = "portable"', 'kind = "reduction"'])
def test_the_ir_means_what_the_instructions_do(config):
    model, codes = Products([PRODUCTS[1], PRODUCTS[10]], 20), codes_of((3, K), 0, 255)
    text = re.sub(r"instruction = [^}]*", config, kernels_of(model, (codes,)))
    assert_sums_agree(tallow.compile_mlir(text, weights=model.state_dict())(codes), model(codes))


@pytest.mark.parametrize(("partner", "instruction"), [(1, "vpmaddubsw"), (2, "vpmaddwd")])
def test_avx2_adds_pairs_in_16_bits_only_if_they_fit(partner, instruction):
    model, codes = Products([PRODUCTS[0]], columns=16), codes_of((3, K), -128, 127)
    weight = model.weights[0].codes
    weight[:, 1::2] = -weight[:, ::2].sign() * 100
    weight[-1, 1::2], weight[0, 1::2] = partner, 0  # beside 127, and beside -128
    text = kernels_of(model, (codes,), "avx2")
    assert re.search(r'instruction = "(\w+)"', text)[1] == instruction
    assert_sums_agree(tallow.compile_mlir(text, weights=model.state_dict())(codes), model(codes))
    if instruction == "vpmaddubsw":
        weight[-1, 1] = 2
        with pytest.raises(tallow.Error, match="outside the range"):
            tallow.compile_mlir(text, weights=model.state_dict())


def test_a_product_takes_any_number_of_rows():
    model = Products([PRODUCTS[0], PRODUCTS[4]], columns=420)
    example = (codes_of((5, K), -128, 127),)
    compiled = tallow.compile(model, example, dynamic_shapes=({0: Dim.DYNAMIC},))
    for rows in (1, 2, 7, 8, 9, 300):
        codes = codes_of((rows, K), -128, 127)
        assert_sums_agree(compiled(codes), model(codes))


def test_integers_wrap_and_need_not_be_constant():
    x, y = torch.full((3, 140_001), -128, dtype=torch.int8), codes_of((140_001, 5), -128, -127)
    exact = (x.long() @ y.long()).int()
    assert torch.equal(tallow.compile(torch._int_mm, (x, y))(x, y), exact)


class Convolutions(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = Weight((24, 3, 5, 5), (1, 3, 5, 5), -128, 127)
        self.second = Weight((20, 12, 3, 3), (1, 12, 3, 3), -8, 7, zero_point=True)
        self.depthwise = Weight((24, 1, 3, 3), (1, 1, 3, 3), -128, 127)

    def real(self, codes, zero_point):
        return torch.ops.quantized_decomposed.dequantize_per_tensor(
            codes, 0.01, zero_point, 0, 255, torch.uint8
        )

    def forward(self, image, features):
        x = self.real(features, 77)
        return (
            F.conv2d(self.real(image, 120), self.first(), stride=2, padding=2),
            F.conv2d(x, self.second(), padding=1, groups=2),
            F.conv2d(x, self.depthwise(), padding=1, groups=24),
            F.conv2d(features.float(), self.second(), dilation=2, groups=2),
        )


def test_convolutions_pad_with_the_zero_point():
    import torchao.quantization.pt2e.quantize_pt2e  # noqa: F401  It declares the op.

    model = Convolutions()
    args = codes_of((2, 3, 13, 11), 0, 255), codes_of((2, 24, 6, 7), 0, 255)
    text = kernels_of(model, args)
    assert text.count("instruction =") == 2
    assert_sums_agree(tallow.compile_mlir(text, weights=model.state_dict())(*args), model(*args))


class Tied(nn.Module):
    def __init__(self, least, greatest, block, quantizes):
        super().__init__()
        self.table, self.quantizes = Weight((96, K), (1, block), least, greatest), quantizes

    def embed(self, ids):
        return F.embedding(ids, self.table())

    def logits(self, codes):
        return F.linear(activations(codes, K) if self.quantizes else codes / 128, self.table())


@pytest.mark.parametrize(
    ("least", "greatest", "block", "quantizes"),
    [(-128, 127, K, True), (-128, 127, 32, True), (-32, 31, 32, True), (0, 15, 32, False)],
)
def test_a_tied_weight_is_stored_once_in_its_bits(
    least, greatest, block, quantizes, each_target, tmp_path
):
    model = Tied(least, greatest, block, quantizes)
    ids, codes = torch.tensor([0, 95, 17]), codes_of((5, K), -128, 127)
    compiled = tallow.compile_methods(model, {"embed": (ids,), "logits": (codes,)})
    assert torch.equal(compiled.embed(ids), model.embed(ids))
    assert_sums_agree([compiled.logits(codes)], [model.logits(codes)])
    row_bits = K * (greatest - least).bit_length() + 16 * (K // block) + 32  # scales, and a sum
    assert saved_bytes(compiled, tmp_path / "m") <= 96 * row_bits // 8


class TiedBytes(nn.Module):
    def __init__(self, multiply):
        super().__init__()
        self.multiply = multiply
        self.register_buffer("table", codes_of((96, K), -128, 127))

    def forward(self, ids):
        return self.multiply(F.embedding(ids, self.table), self.table.t())


@pytest.mark.parametrize("multiply", [torch._int_mm, lambda x, w: x.float() @ w.float()])
def test_tied_codes_that_are_read_as_they_are_stay_single(multiply, tmp_path):
    compiled = check(TiedBytes(multiply), torch.tensor([0, 95, 17]), exact=True)
    assert saved_bytes(compiled, tmp_path / "m") <= 96 * (K + 4)


class Views(nn.Module):
    def __init__(self):
        super().__init__()
        self.fused = Weight((80, K), (1, 32), -8, 7, zero_point=True)
        self.columns = Weight((K, 40), (32, 1), -128, 127)
        self.squares = Weight((40, K), (16, 80), -128, 127)
        self.grouped = Weight((40, 5, 32), (1, 1, 32), -8, 7)

    def forward(self, codes):
        x = activations(codes, 32)
        return (
            F.linear(x, self.fused()[32:]),
            F.linear(x[:, 64:], self.fused()[3:70:2, 32:128]),
            F.linear(x[:, 8:], self.fused()[:, :-8]),
            F.linear(x.view(2, 3, K).transpose(0, 1), self.columns().t()),
            F.linear(x, self.squares()),
            F.linear(x, self.grouped().flatten(1)),
            x.view(12, 80) @ self.columns().view(80, 80),
            x @ x.t(),
        )


def test_scales_follow_views_of_the_operands():
    model, codes = Views(), codes_of((6, K), -128, 127)
    assert_sums_agree(tallow.compile(model, (codes,))(codes), model(codes))


class ByHand(nn.Module):
    """Ways to hold small weights that no library has had a part in."""

    def __init__(self):
        super().__init__()
        self.register_buffer("bytes", codes_of((48, 64), -128, 127))
        self.register_buffer("nibbles", codes_of((48, 32), 0, 255))
        self.register_buffer("in_groups", codes_of((96, 32), -128, 127))
        self.register_buffer("halves", torch.randn(64, 48).bfloat16())
        self.register_buffer("scale", torch.rand(48, 1) / 128)
        self.register_buffer("scales", torch.rand(96, 1) / 128)
        self.experts = Weight((3, 48, 64), (1, 1, 32), -8, 7)

    def forward(self, x, expert):
        unpacked = torch.stack([self.nibbles & 15, self.nibbles >> 4], -1).view(48, 64)
        weights = (
            self.bytes.float() * self.scale,
            (unpacked.float() - 8) * self.scale,
            (self.in_groups.float() * self.scales).view(48, 64),
            self.halves.float().t(),
            self.experts().index_select(0, expert)[0],
        )
        chosen = torch.cond(
            x.sum() > 0, lambda x: x @ self.experts()[1].t(), lambda x: x[:, :48] * 2, (x,)
        )
        return *(F.linear(x, w) for w in weights), chosen, weights[0].sum(1) + x[0, :48]


@pytest.mark.every_target
def test_hoisting_makes_no_weight_larger(each_target, tmp_path):
    model, args = ByHand(), (torch.randn(5, 64).abs(), torch.tensor([2]))
    compiled = check(model, *args)
    held = sum(x.nbytes for x in model.buffers())
    if each_target == "cpu":  # A GPU's module stores the weights, and packs them on the device.
        held -= model.experts.codes.nbytes // 2
    assert saved_bytes(compiled, tmp_path / "m") <= 1.1 * held


@pytest.mark.every_target
def test_float_activations_meet_every_format():
    class WeightsOnly(Products):
        def forward(self, x, half):
            results = [F.linear(x, weight(x.dtype)) for weight in self.weights]
            return *results, F.linear(half, self.weights[0](half.dtype)), self.weights[1]()

    model = WeightsOnly([PRODUCTS[i] for i in (4, 1, 5, 6, 7, 9, 10)], columns=21)
    check(model, torch.randn(5, K), torch.randn(1, K).half())


def test_many_rows_of_floats_share_each_decoded_block():
    class Batched(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = Weight((2, 900, 44), (1, 1, 16), -8, 7)

        def forward(self, x):
            return x @ self.weight(x.dtype).mT

    others = [(torch.randn(2, rows, 44),) for rows in (1, 23, 24, 300)]
    check(Batched(), torch.randn(2, 5, 44), dynamic_shapes=({1: Dim.DYNAMIC},), also=others)


@pytest.mark.parametrize("product", [PRODUCTS[4], PRODUCTS[11]])
def test_a_code_outside_its_range_is_refused(product):
    model = Products([product], columns=16)
    text = kernels_of(model, (codes_of((3, K), -128, 127),))
    model.weights[0].codes[5, 7] = product[2] + 1
    with pytest.raises(tallow.Error, match="outside the range"):
        tallow.compile_mlir(text, weights=model.state_dict())


class RandomProducts(nn.Module):
    """Linear layers and convolutions with seeded sizes, formats and blocks."""

    def __init__(self, draw, channels):
        super().__init__()
        self.settings, self.weights = [], nn.ModuleList()
        for _ in range(6):
            window = draw.choice([(), (), (1,), (3,), (2,)])
            shape = draw.choice([1, 3, 8, 17, 48, 100]), channels, *window
            blocks = [
                draw.choice([1, 1, 1, 2, 16, shape[0]]),
                draw.choice([channels, 4, 16, 24, 32]),
            ]
            bits, is_signed = draw.randint(1, 8), draw.random() < 0.6
            least = -(1 << bits - 1) if is_signed else 0
            options = {name: draw.random() < 0.3 for name in ("zero_point", "offset")}
            limits = least, least + (1 << bits) - 1
            self.weights.append(Weight(shape, [*blocks, *window], *limits, **options))
            self.settings.append(
                (draw.choice([channels, channels, 16, 32, 0]), draw.random() < 0.3)
            )

    def forward(self, codes):
        results = []
        for weight, (block, zero_point) in zip(self.weights, self.settings, strict=True):
            x, w = activations(codes, block, zero_point) if block else codes / 100, weight()
            results.append(F.linear(x, w) if w.dim() == 2 else F.conv1d(x.t()[None], w, padding=1))
        return results


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(x, marks=pytest.mark.sweep) for x in range(1, 100))]
)
def test_random_formats(seed):
    draw = random.Random(seed)
    channels, limits = draw.choice([5, 32, 48, 70, 96]), draw.choice([(0, 255), (-128, 127)])
    model, rows = RandomProducts(draw, channels), draw.choice([1, 2, 9, 30])
    shapes = ({0: Dim.DYNAMIC},) if rows > 2 and draw.random() < 0.3 else None
    codes = codes_of((rows, channels), *limits)
    cpu = draw.choice(["host", "avx2", "avx512", "dotprod"])
    compiled = tallow.compile(model, (codes,), dynamic_shapes=shapes, cpu=cpu)
    for actual, expected in zip(compiled(codes), model(codes), strict=True):
        # Eager rounds each product, which is of numbers near 1.
        torch.testing.assert_close(actual, expected, rtol=1e-5, atol=channels * 2**-19)
