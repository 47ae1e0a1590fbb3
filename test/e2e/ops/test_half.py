"""f16 and bf16: every value bit for bit, through `tallow.compile` and through the two passes."""

import pytest
import torch
import transformers as hf
from torch import nn
from torch.nn import functional

import tallow
from bench.suites.half import Logits, compare
from tallow._bindings.compiler import Program

HALVES = {"f16": torch.float16, "bf16": torch.bfloat16}
WIDEN, EMULATE = "tallow-widen-half-arithmetic", "tallow-emulate-bf16"
# The sizes around one, two and four vectors of any width, and two that are far from any.
DEPTHS = [1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 32, 33, 63, 64, 65, 80, 511]


def every_value(dtype):
    return torch.arange(2**16).to(torch.int16).view(dtype)


def around_every_value(dtype):
    """Each value as an f32, the tie above it, the neighbours of both, and seeded bit patterns."""
    values = every_value(dtype).double()
    above = values.roll(-1)
    beyond = 2 * values - values.roll(1)  # where the value after the largest would be
    ties = (values + torch.where(above.isinf(), beyond, above)) / 2
    bits = torch.cat([values, ties]).float().view(torch.int32)
    anything = torch.randint(-(2**31), 2**31, (2**16,)).int()
    return torch.cat([bits - 1, bits, bits + 1, anything]).view(torch.float32)


def assert_same_bits(actual, expected, what="", *, any_nan=False):
    integer = {2: torch.int16, 4: torch.int32, 8: torch.int64}[expected.element_size()]
    assert actual.shape == expected.shape
    wrong = actual.view(integer) != expected.view(integer)
    if any_nan:
        wrong &= ~(actual.view(expected.dtype).isnan() & expected.isnan())
    pairs = zip(actual.view(integer)[wrong][:3], expected.view(integer)[wrong][:3], strict=True)
    assert not wrong.any(), (what, int(wrong.sum()), [(hex(x), hex(y)) for x, y in pairs])


def compile_after(passes, text):
    """Gives a function that takes and returns bf16 tensors, even where the IR now has i16."""
    program = Program(text.encode())
    program.run(f"builtin.module({','.join(passes)})")
    text = program.text(locations=False)
    compiled = tallow.compile_mlir(text)
    if EMULATE not in passes:
        return compiled
    assert "bf16" not in text
    return lambda *args: compiled(
        *(x.view(torch.int16) if x.dtype is torch.bfloat16 else x for x in args)
    )


def quieted(f16):
    return f16.view(torch.int16) | f16.isnan().short() << 9


def moves(x, mask, order):
    square = x.view(256, 256)
    joined = torch.cat([x[:1000], x.flip(0)])
    return {
        "clone": x.clone(),
        "transpose": square.t().contiguous(),
        "where": torch.where(mask, x, x.flip(0)),
        "masked_fill": x.masked_fill(mask, 1.0),
        "index": x[order],
        "cat": joined,
        "cat_then_index": joined[order],
        "pad": functional.pad(square, (1, 2)),
        "index_put": torch.zeros_like(x).index_put((order,), x),
    }


@pytest.mark.parametrize("dtype", HALVES.values(), ids=HALVES)
def test_moves_keep_every_bit_and_casts_round_as_eager(dtype, each_target):
    other = torch.float16 if dtype is torch.bfloat16 else torch.bfloat16

    def program(x, mask, order, wide):
        casts = {
            "up": x.float(),
            "to_double": x.double(),
            "across": x.to(other),
            "down": wide.to(dtype),
            "down_and_up": wide.to(dtype).float(),
        }
        return moves(x, mask, order), casts

    x, mask, order = every_value(dtype), torch.rand(2**16) < 0.5, torch.randperm(2**16)
    wide = around_every_value(dtype)
    compiled = tallow.compile(program, (x, mask, order, wide))
    for chosen in (mask, ~mask):
        moved, cast = compiled(x, chosen, order, wide)
        expected_moves, expected_casts = program(x, chosen, order, wide)
        for name, expected in expected_moves.items():
            # A merge holds f16 as f32, and that conversion makes a signalling NaN quiet.
            merges = dtype is torch.float16 and name not in ("clone", "transpose", "index")
            pair = moved[name], expected
            assert_same_bits(*(map(quieted, pair) if merges else pair), name)
    for name, expected in expected_casts.items():
        assert_same_bits(cast[name], expected, name, any_nan=True)


SINGLE_OPS = """
!H = tensor<65536xHALF>
!W = tensor<65536xf32>
func.func @main(%x: !H, %y: !H, %mask: tensor<65536xi1>, %wide: tensor<?xf32>)
    -> (!H, !H, !H, !W, tensor<?xHALF>, !H, !H, !H, !H, tensor<65536xi1>) {
  %empty = tensor.empty() : !H
  %copy = linalg.copy ins(%x : !H) outs(%empty : !H) -> !H
  %chosen = arith.select %mask, %x, %y : tensor<65536xi1>, !H
  %constant = arith.constant dense<"0xBYTES"> : !H
  %up = arith.extf %x : !H to !W
  %down = arith.truncf %wide : tensor<?xf32> to tensor<?xHALF>
  %sum = linalg.add ins(%x, %y : !H, !H) outs(%empty : !H) -> !H
  %product = arith.mulf %x, %y : !H
  %quotient = arith.divf %x, %y : !H
  %floor = math.floor %sum : !H
  %less = arith.cmpf olt, %x, %y : !H
  return %copy, %chosen, %constant, %up, %down, %sum, %product, %quotient, %floor, %less
      : !H, !H, !H, !W, tensor<?xHALF>, !H, !H, !H, !H, tensor<65536xi1>
}
"""


@pytest.mark.parametrize(
    ("name", "passes"),
    [("f16", [WIDEN]), ("bf16", [WIDEN]), ("bf16", [EMULATE]), ("bf16", [WIDEN, EMULATE])],
)
def test_the_passes_keep_every_value(name, passes, each_target):
    x = every_value(HALVES[name])
    y, mask, wide = x[torch.randperm(2**16)], torch.rand(2**16) < 0.5, around_every_value(x.dtype)
    text = SINGLE_OPS.replace("BYTES", x.view(torch.int16).numpy().tobytes().hex())
    *results, less = compile_after(passes, text.replace("HALF", name))(x, y, mask, wide)

    for actual, expected in zip(results, [x, torch.where(mask, x, y), x], strict=False):
        assert_same_bits(actual, expected)
    computed = [x.float(), wide.to(x.dtype), x + y, x * y, x / y, (x + y).floor()]
    for i, (actual, expected) in enumerate(zip(results[3:], computed, strict=True)):
        assert_same_bits(actual, expected, i, any_nan=True)
    assert torch.equal(less, x < y)


WIDE_CASTS = """
!H = tensor<?xbf16>
func.func @main(%real: tensor<?xf64>, %integer: tensor<?xi64>) -> (!H, !H, !H) {
  %0 = arith.truncf %real : tensor<?xf64> to !H
  %1 = arith.sitofp %integer : tensor<?xi64> to !H
  %2 = arith.uitofp %integer : tensor<?xi64> to !H
  return %0, %1, %2 : !H, !H, !H
}
"""


@pytest.mark.parametrize("passes", [[WIDEN], [EMULATE]])
def test_casts_from_wider_than_f32_round_once(passes, each_target):
    """Just beside a tie, a first rounding to f32 would land on it."""
    lower = every_value(torch.bfloat16)[0x4400:0x5EFF]  # from 2^9 to below 2^63
    upper = lower.nextafter(torch.tensor(torch.inf, dtype=lower.dtype))
    even = torch.where(lower.view(torch.int16) % 2 == 0, lower, upper)
    ties = lower.long() + (upper.long() - lower.long()) // 2
    integers = torch.cat([ties - 1, ties, ties + 1])
    reals = torch.cat([ties.double() * factor for factor in (1 - 2**-40, 1, 1 + 2**-40)])
    expected = torch.cat([lower, even, upper])

    compiled = compile_after(passes, WIDE_CASTS)
    for actual in compiled(reals, integers):
        assert_same_bits(actual, expected)
    for actual in compiled(-reals, -integers)[:2]:
        assert_same_bits(actual, -expected)
    edges = torch.tensor([1e300, -1e-300, torch.inf, torch.nan], dtype=torch.float64)
    real, signed, unsigned = compiled(edges, torch.tensor([0, -1, -(2**63), 2**63 - 1]))
    assert_same_bits(real, edges.bfloat16(), any_nan=True)
    assert_same_bits(signed, torch.tensor([0, -1, -(2.0**63), 2.0**63]).bfloat16())
    assert_same_bits(unsigned, torch.tensor([0, 2.0**64, 2.0**63, 2.0**63]).bfloat16())


def ones(rows, columns):
    return torch.ones(rows, columns, dtype=torch.bfloat16)


class Products(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = nn.ParameterList(ones(depth, 100) for depth in DEPTHS)

    def forward(self, lefts, rights):
        products = []
        for left, *operands in zip(lefts, rights, self.weights, strict=True):
            extra = -left.shape[1] % 32
            for right in operands:
                padded = functional.pad(left, (0, extra)) @ functional.pad(right, (0, 28, 0, extra))
                products += [left @ right, padded[:, :100]]
        return products


@pytest.mark.every_target
def test_matmul_of_ones_padded_and_unpadded(each_target):
    args = [ones(32, depth) for depth in DEPTHS], [ones(depth, 100) for depth in DEPTHS]
    products = tallow.compile(Products(), args)(*args)
    assert len(products) == 4 * len(DEPTHS)
    for i, product in enumerate(products):
        assert_same_bits(product, DEPTHS[i // 4] * ones(32, 100), (DEPTHS[i // 4], i % 4))


MATMUL = """
!L = tensor<32x?xbf16>
!R = tensor<?x100xbf16>
!P = tensor<32x100xbf16>
func.func @main(%left: !L, %right: !R) -> (!P, !P) {
  %zero = arith.constant 0.0 : bf16
  %empty = tensor.empty() : !P
  %zeros = linalg.fill ins(%zero : bf16) outs(%empty : !P) -> !P
  %plain = linalg.matmul ins(%left, %right : !L, !R) outs(%zeros : !P) -> !P
  %wider = tensor.pad %left low[0, 0] high[0, 13] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : bf16
  } : !L to !L
  %taller = tensor.pad %right low[0, 0] high[13, 0] {
  ^bb0(%i: index, %j: index):
    tensor.yield %zero : bf16
  } : !R to !R
  %padded = linalg.matmul ins(%wider, %taller : !L, !R) outs(%zeros : !P) -> !P
  return %plain, %padded : !P, !P
}
"""


@pytest.mark.parametrize(
    ("passes", "limit"),
    [([], None), ([WIDEN, EMULATE], None), ([EMULATE], 256)],
    ids=["as-it-is", "widened", "each-step-rounded"],
)
def test_linalg_matmul_of_ones(passes, limit, each_target):
    compiled = compile_after(passes, MATMUL)
    for depth in DEPTHS:
        for product in compiled(ones(32, depth), ones(depth, 100)):
            assert_same_bits(product, min(depth, limit or depth) * ones(32, 100), depth)


@pytest.mark.parametrize("planted", [False, True], ids=["plain", "planted"])
@pytest.mark.parametrize("dtype", HALVES.values(), ids=HALVES)
def test_llama_is_no_further_from_float64_than_eager(dtype, planted):
    config = hf.LlamaConfig(
        vocab_size=512,
        hidden_size=64,
        intermediate_size=176,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        initializer_range=0.15,
    )
    # In so small a model, a few spikes would leave their row to the luck of as few roundings.
    spikes = torch.linspace(-2500, 2500, 64).tolist() if planted else []
    model = Logits(hf.AutoModelForCausalLM.from_config(config, dtype=dtype), spikes)
    # With scales of one, the only rounding in a norm is the cast that both sides have to make.
    for name, scale in model.named_parameters():
        if "norm" in name:
            scale.uniform_(0.5, 1.5)
    eager, ours = compare(model, torch.randint(512, (16, 8)))
    assert 0 < ours.rms <= eager.rms < 0.1
