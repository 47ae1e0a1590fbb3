"""The 8-bit floats and the wider unsigned integers, in the ops that eager PyTorch has for them."""

import math

import pytest
import safetensors.torch
import torch
import torch.nn.functional as F
import torchao.quantization  # noqa: F401

import tallow
from harness import Net, assert_agrees, check

E4M3, E5M2, E8M0 = torch.float8_e4m3fn, torch.float8_e5m2, torch.float8_e8m0fnu
FLOAT8S = (E4M3, E5M2, torch.float8_e4m3fnuz, torch.float8_e5m2fnuz, E8M0)
UNSIGNED = (torch.uint16, torch.uint32, torch.uint64)


def every_code(dtype):
    return torch.arange(256, dtype=torch.uint8).view(dtype)


def unsigned(dtype, *shape):
    """Random bits, with the ends of both halves of the range."""
    signed = getattr(torch, str(dtype).removeprefix("torch.u"))
    info = torch.iinfo(signed)
    x = torch.randint(info.min, info.max, shape, dtype=signed)
    x.view(-1)[:6] = torch.tensor([-1, 0, info.min, info.max, 1, -1])
    return x.view(dtype)


@pytest.mark.every_target
def test_every_code_is_decoded_exactly():
    def program(*codes):
        dtypes = torch.float32, torch.bfloat16, torch.float16, torch.bool
        return [x.to(dtype) for x in codes for dtype in dtypes]

    check(program, *map(every_code, FLOAT8S), exact=True)


@pytest.mark.every_target
def test_casts_round_and_overflow_as_in_eager():
    # Every tie of every format is a bf16, and its two neighbours decide the rounding.
    ties = torch.arange(2**16, dtype=torch.int32) << 16
    x = torch.cat([ties, ties + 1, ties - 1]).view(torch.float32)
    check(lambda x: [x.to(dtype).view(torch.uint8) for dtype in FLOAT8S], x)


def test_float8_casts_go_through_float32():
    def program(codes, x, n):
        others = torch.float64, torch.complex64, E5M2, E8M0
        sources = x, x.half(), x.bfloat16(), x.float().bfloat16() * 3, n, n > 0
        return [codes.to(y) for y in others], [y.to(E4M3) for y in sources], n.to(E4M3).int()

    x = torch.cat([torch.randn(99, dtype=torch.float64), torch.tensor([1.0625]).double() + 1e-12])
    check(program, every_code(E4M3), x, torch.arange(-500, 500), exact=True)


def moves(x, mask, index):
    return {
        "views": (x.t().reshape(-1), x[1:, ::2].clone(), x.flip(0), x.roll(1), x.repeat(2, 1)),
        "bits": x.view(torch.uint8).clone(),
        "joins": (torch.cat([x, x], 1), torch.stack([x, x]), x[0].diag()),
        "pads": (F.pad(x, (1, 2), value=2), F.pad(x, (1, 0))),
        "picks": (x[index], x.index_select(1, index), F.embedding(index, x), x[mask]),
        "where": (torch.where(mask, x, x.t()), torch.where(mask, x, 4)),
        "fills": (torch.ones_like(x), x.new_zeros(2), torch.full_like(x, 3)),
        "compare": (x == x.flip(0), x != 1, x.isnan(), x.any(1), x.all()),
        "product": x * x.flip(0),
    }


def test_float8_ops():
    def program(x, y, mask, index):
        wide = x[:2].sum(dtype=torch.float32), x[0, 1].item()
        put = x.index_put((index,), x[:3]), x.index_put((index,), x[:3], accumulate=True)
        own = x.abs(), y.isinf(), y.isfinite(), torch.eye(3, dtype=E4M3), x[0, 1].float() * x
        more = x[0].outer(x[3]), x.addmm(x[:, :0], x[:0], beta=0.2)
        return moves(x, mask, index), moves(y, mask, index), wide, put, own, more

    x, y = every_code(E4M3).view(16, 16), every_code(E5M2).view(16, 16)
    check(program, x, y, torch.rand(16, 16) > 0.5, torch.tensor([7, 2, 7]))


@pytest.mark.parametrize(
    "dtype", [pytest.param(x, marks=pytest.mark.sweep) for x in UNSIGNED[:2]] + [torch.uint64]
)
def test_unsigned_ops(dtype):
    most = torch.iinfo(dtype).max

    def program(x, mask, index, real):
        return moves(x, mask, index), {
            "bits": (x & x.flip(0), x | 5, x ^ (most - 1), x * (most - 2), x == most),
            "fill": torch.full_like(x, most),
            "totals": (x.sum(1), x.prod(0), x.cumsum(1)),
            "order": (*x.sort(descending=True, stable=True), torch.unique(x), x.signbit()),
            "floats": (x + 1.5, x * real, x.sqrt(), x / x, x < real, torch.cat([x, real])),
            "composite": (x.softmax(0, torch.float32), x.logsumexp(1), x[0].outer(x[1])),
            "same": (x.floor(), x.nan_to_num()),
            "item": x[0, 3].item(),
        }

    mask, index = torch.rand(8, 8) > 0.5, torch.tensor([7, 2, 7])
    check(program, unsigned(dtype, 8, 8), mask, index, torch.randn(8, 8))


@pytest.mark.every_target
def test_unsigned_casts_and_order():
    def program(real, *integers):
        dtypes = torch.float32, torch.float64, torch.bfloat16, torch.int64, torch.int8, *UNSIGNED
        largest = [real * 2.0 ** torch.iinfo(x.dtype).bits for x in integers]
        return (
            [x.to(dtype) for x in integers for dtype in (torch.bool, *dtypes)],
            [y.to(x.dtype) for x, y in zip(integers, largest, strict=True)],
            [(x.sort().values, x * x) for x in integers],
        )

    real = torch.cat([torch.rand(37), torch.tensor([0, 0.5, 1 - 2**-24])])
    check(program, real, *(unsigned(dtype, 40) for dtype in UNSIGNED), exact=True)


def test_a_uint64_too_large_for_an_int_is_an_error():
    x = torch.tensor([1], dtype=torch.uint64)
    compiled = check(lambda x: x.item(), x)
    with pytest.raises(tallow.ExecutionError, match="over 64 bits"):
        compiled(torch.tensor([2**63], dtype=torch.uint64))


@pytest.mark.parametrize(
    ("dtype", "program", "fault"),
    [
        (E4M3, lambda x: x + x, "does not take float8_e4m3fn"),
        (E4M3, lambda x: torch.full_like(x, 449), "without overflow"),
        (torch.uint64, lambda x: x.amax(), "does not take uint64"),
        (torch.uint64, lambda x: x < 2, "does not take uint64"),
    ],
)
def test_what_eager_lacks_is_refused(dtype, program, fault):
    x = torch.ones(3).to(dtype)
    with pytest.raises(RuntimeError):
        program(x)
    with pytest.raises(tallow.CompileError, match=fault):
        tallow.compile(program, (x,))


@pytest.mark.every_target
def test_float8_matmuls():
    def step(self, x, rows, bias):
        w, one, wise = self.w.t(), rows[0, 0], F.ScalingType.RowWise
        return (
            x @ w,
            F.linear(x, self.w, bias.to(E4M3)),
            F.linear(x.float(), self.w.float()),
            torch._scaled_mm(x, w, one, one, bias, out_dtype=torch.float32),
            torch._scaled_mm(x.to(E5M2), w, one, one, scale_result=one),
            torch._scaled_mm(x, w, rows, self.columns, bias.bfloat16(), out_dtype=torch.bfloat16),
            F.scaled_mm(x, w, rows, wise, self.columns, wise, output_dtype=torch.float32),
        )

    def arguments(count):  # Sums of small integers are exact, so each order rounds alike.
        x = torch.randint(-4, 5, (count, 32)).to(E4M3)
        return x, 2.0 ** torch.randint(-2, 2, (count, 1)), torch.randint(9, (48,)) / 2

    weight = torch.randint(-9, 9, (48, 32)).to(E4M3)
    model = Net(step, {"w": weight, "columns": torch.randint(1, 9, (1, 48)) / 8})
    rows = {0: torch.export.Dim("rows", min=2)}
    check(model, *arguments(5), dynamic_shapes=((rows, rows, None),), also=[arguments(19)])


def test_torchaos_float8_ops():
    ops = torch.ops.torchao

    def program(x):
        results = []
        for block, dtype in (([8, 32], E4M3), ([1, 32], E5M2), ([4, 8], E4M3)):
            scale = ops.choose_scale_float8(x, block, dtype) / 2
            codes = ops.quantize_affine_float8_non_decomposed(x, scale, dtype)
            results += [codes, ops.dequantize_affine_float8_non_decomposed(codes, scale)]
        return results

    check(program, torch.randn(8, 32), exact=True)


def test_weights_and_state_survive_saving(tmp_path):
    def step(self, index):
        self.cache[index] = self.w0[index]
        return self.cache.clone(), self.scalar.float(), [x[index] for x in weights(self)]

    def weights(model):
        return [getattr(model, f"w{i}") for i in range(len(tensors))]

    tensors = [*map(every_code, FLOAT8S), *(unsigned(dtype, 256) for dtype in UNSIGNED)]
    buffers = {f"w{i}": x for i, x in enumerate(tensors)}
    buffers |= {"cache": torch.zeros(256, dtype=E4M3), "scalar": torch.tensor(-math.pi).to(E5M2)}
    model = Net(step, buffers)
    tallow.compile(model, (torch.arange(100),)).save(tmp_path)
    loaded = tallow.load(tmp_path)
    for start in (0, 156):
        assert_agrees(loaded, model, torch.arange(start, start + 100))


def test_a_checkpoints_float8_is_taken_but_never_cast(tmp_path):
    def build(weight):
        return Net(lambda self, x: x * self.w.float(), {"w": weight})

    path, x = tmp_path / "model.safetensors", torch.randn(256)
    safetensors.torch.save_file({"w": every_code(E4M3)}, path)
    empty = torch.empty(256, device="meta")
    tallow.compile_checkpoint(build(empty.to(E4M3)), (x,), checkpoint=path, folder=tmp_path / "a")
    assert_agrees(tallow.load(tmp_path / "a"), build(every_code(E4M3)), x)
    with pytest.raises(tallow.CompileError, match=r"'w' is torch\.float8_e4m3fn"):
        tallow.compile_checkpoint(build(empty), (x,), checkpoint=path, folder=tmp_path / "b")
