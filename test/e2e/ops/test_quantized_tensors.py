"""Tensors of qint8, quint8 and qint32, which a program makes and then reads."""

import pytest
import torch
import torch.nn.functional as F

import tallow
from harness import Net, assert_agrees, check

pytestmark = pytest.mark.filterwarnings("ignore:.*quantized tensor creation.*")

DTYPES = (torch.qint8, torch.quint8, torch.qint32)
make = torch._make_per_tensor_quantized_tensor


def codes(dtype, *shape):
    return torch.randint(-128, 128, shape).to(dtype)


@pytest.mark.every_target
def test_quantising_gives_eagers_codes():
    def program(x, scales, zeros):
        tensors = []
        for dtype in DTYPES:
            tensors += [
                torch.quantize_per_tensor(x, 0.04, 11, dtype),
                torch.quantize_per_tensor(x, 0.5, 3, dtype),
                torch.quantize_per_tensor(x, scales[1], zeros[1], dtype),
                torch.quantize_per_channel(x, scales, zeros, 0, dtype),
                torch.quantize_per_channel(x.t(), scales.double(), zeros.int(), 1, dtype),
            ]
        finite = x.clamp(max=1e3)  # With real zero points, eager overflows past int32.
        tensors.append(torch.quantize_per_channel(finite, scales, zeros + 0.3, 0, torch.quint8))
        tensors += [torch.quantize_per_tensor(-x, 0.1, 0, dtype) for dtype in DTYPES]
        return [(q.int_repr(), q.dequantize()) for q in tensors]

    x = torch.randn(6, 70) * 4
    x[0] = torch.arange(70) / 4 - 9  # ties
    x[1, :4] = torch.tensor([torch.inf, 3e9, 1e3, -1e3])
    check(program, x, torch.rand(6) / 8 + 0.01, torch.randint(100, (6,)))


def test_dynamic_quantisation_chooses_eagers_parameters():
    def program(x):
        options = (torch.qint8, False), (torch.quint8, False), (torch.quint8, True)
        tensors = [torch.quantize_per_tensor_dynamic(x, *option) for option in options]
        return [(q.int_repr(), q.dequantize()) for q in tensors]

    x = torch.randn(50)
    others = x.abs(), -x.abs(), x * 1e-4, x * 1e6, x * 0, x + 1, x - 1, x[:7]
    dynamic = ({0: torch.export.Dim("n")},)
    check(program, x, dynamic_shapes=dynamic, also=[(y,) for y in others])


def test_layers_on_dequantised_codes():
    def step(self, image, row):
        weight = torch._make_per_channel_quantized_tensor(self.w, self.scales, self.zeros, 0)
        bias = torch.quantize_per_tensor(self.bias, 0.001, 0, torch.qint32).dequantize()
        y = F.conv2d(make(image, 0.01, 160).dequantize(), torch.dequantize(weight), bias)
        matrix = make(self.w, 0.02, -5).flatten(1).t()
        return y, make(row, 0.03, 7).dequantize() @ matrix.dequantize()

    buffers = {"w": codes(torch.int8, 4, 2, 3, 3), "bias": torch.randn(4)}
    buffers |= {"scales": torch.rand(4).double() / 50, "zeros": torch.arange(4)}
    check(Net(step, buffers), codes(torch.uint8, 1, 2, 6, 6), codes(torch.int32, 3, 18))


def test_ops_that_keep_the_scale():
    def program(x):
        q = make(x, 0.1, 140)
        views = q.permute(2, 0, 1).contiguous(), q[1, ::2], q.reshape(q.shape[0], -1)[None]
        results = *views, q.relu(), F.max_pool2d(q, 2), F.relu(q.clone(), inplace=True)
        return [(y.dequantize(), y.int_repr()) for y in results]

    dynamic = ({0: torch.export.Dim("n", min=2)},)
    also = [(codes(torch.uint8, 5, 4, 6),)]
    check(program, codes(torch.uint8, 3, 4, 6), dynamic_shapes=dynamic, also=also)


def test_ops_that_move_codes():
    def program(x):
        q, other = make(x, 0.1, 140), make(x.flip(0), 0.07, 90)
        joined = torch.cat([q, other, q], 1), torch.stack([other, q]), torch.hstack([q, other])
        moved = q.diagonal(0, 2, 3), q.movedim(0, 2), q.rot90(), q.unfold(3, 2, 2), q.tile(2)
        images = F.pixel_shuffle(q, 2), F.pad(q, (1, 2, 2, 1), "reflect"), q.max(), q.min()
        results = (
            *joined,
            *moved,
            *images,
            q[0].expand_as(other),
            F.relu6(q),
            F.hardtanh(q, 0.5, 3.3),
        )
        return [(y.dequantize(), y.int_repr(), y.q_zero_point()) for y in results]

    check(program, codes(torch.uint8, 2, 4, 3, 6))


ON_FLOATS = {
    "clamp %q, %low, %high : !q, !torch.float, !torch.float": lambda q: q.clamp(-0.72, 1.33),
    "hardtanh %q, %low, %high : !q, !torch.float, !torch.float": lambda q: F.hardtanh(
        q, -0.72, 1.33
    ),
    "threshold %q, %low, %high : !q, !torch.float, !torch.float": lambda q: F.threshold(
        q, -0.72, 1.33
    ),
    "sigmoid %q : !q": torch.sigmoid,
    "tanh %q : !q": torch.tanh,
}


@pytest.mark.parametrize(("element", "name"), [("si8", "qint8"), ("ui8", "quint8")])
@pytest.mark.parametrize("op", ON_FLOATS, ids=lambda op: op.split()[0])
def test_ir_may_apply_an_activation_to_each_code(op, element, name):
    compiled = tallow.compile_mlir(f"""
    !codes = !torch.vtensor<[256],{element}>
    !floats = !torch.vtensor<[256],f32>
    !q = !torch.vtensor<[256],!torch.{name}>
    func.func @main(%x: !codes, %scale: !torch.float, %zero: !torch.int) -> (!codes, !floats) {{
      %low = torch.constant.float -0.72
      %high = torch.constant.float 1.33
      %q = torch.aten._make_per_tensor_quantized_tensor %x, %scale, %zero
          : !codes, !torch.float, !torch.int -> !q
      %y = torch.aten.{op} -> !q
      %codes = torch.aten.int_repr %y : !q -> !codes
      %floats = torch.aten.dequantize.self %y : !q -> !floats
      return %codes, %floats : !codes, !floats
    }}""")

    def reference(*given):
        y = ON_FLOATS[op](make(*given))
        return y.int_repr(), y.dequantize()

    x = torch.arange(256).to(torch.int8 if element == "si8" else torch.uint8)
    for scale, zero_point in (0.05, 100), (0.013, 7):
        assert_agrees(compiled, reference, x, scale, zero_point)


def test_a_model_sees_a_quantised_tensor():
    def program(x, scales, zeros):
        q = torch.quantize_per_tensor(x, 0.1, 3, torch.quint8).t()[1:]
        again = torch.quantize_per_tensor(x * 2, q.q_scale(), q.q_zero_point(), q.dtype)
        rows = torch.quantize_per_channel(x, scales, zeros, 0, torch.qint8)
        facts = q.is_quantized, q.dequantize().is_quantized, rows.q_per_channel_axis()
        vectors = rows.q_per_channel_scales(), rows.q_per_channel_zero_points()
        return again.int_repr(), facts, vectors, rows.qscheme() == torch.per_channel_affine

    check(program, torch.randn(3, 4), torch.rand(3) + 0.1, torch.arange(3).int())


def round_trip(x):
    return torch.quantize_per_tensor(x, 0.1, 3, torch.qint8).t().dequantize() + 1


def test_exported_programs_and_torch_compile():
    x = torch.randn(3, 4)
    program = torch.export.export(Net(lambda _, x: round_trip(x)), (x,))
    assert_agrees(tallow.compile(program, (x,)), round_trip, x)
    backend = tallow.dynamo.tallow_backend
    assert_agrees(torch.compile(round_trip, backend=backend, fullgraph=True), round_trip, x)


@pytest.mark.parametrize(
    ("program", "fault"),
    [
        (lambda x: make(x, 0.1, 0), "cannot be a result"),
        (lambda x: (make(x, 0.1, 0) + x).int_repr(), "cannot be given to aten.add"),
        (lambda x: make(x, 0.1, 0).sigmoid().dequantize(), "cannot be given to aten.sigmoid"),
        (lambda x: make(x, 0.1, 0).neg().int_repr(), "does not take a quantised tensor"),
        (lambda x: (make(x, 0.1, 0) @ make(x, 0.1, 0)).int_repr(), "cannot be given to"),
        (lambda x: make(x, 0.1, 200).dequantize(), "zero point must be in the range"),
    ],
)
def test_refusals(program, fault):
    with pytest.raises(tallow.CompileError, match=f"(?s){fault}.*") as refusal:
        tallow.compile(program, (codes(torch.int8, 2, 2),))
    assert "test_quantized_tensors.py" in str(refusal.value)


def test_quantised_arguments_and_weights_are_refused():
    x = torch.randn(4, 4)
    q = torch.quantize_per_tensor(x, 0.1, 0, torch.qint8)
    for model, argument in (torch.dequantize, q), (lambda x: x + q.dequantize(), x):
        with pytest.raises(tallow.CompileError, match="cannot be an argument or a weight"):
            tallow.compile(model, (argument,))


FUSED = """
!i8 = !torch.vtensor<[2,2,3,3],si8>
!u8 = !torch.vtensor<[2,2,3,3],ui8>
!q = !torch.vtensor<[2,2,3,3],!torch.qint8>
!qu = !torch.vtensor<[2,2,3,3],!torch.quint8>
!bias = !torch.vtensor<[2],!torch.qint32>
!sums = !torch.vtensor<[2,2,3,3],!torch.qint32>
!ints = !torch.list<int>
func.func @main(%x: !u8, %w: !i8, %bias: !torch.vtensor<[2],si32>)
    -> (!torch.vtensor<[2,2,3,3],si32>, !torch.vtensor<[2,2,3,3],f32>, !qu) {
  %half = torch.constant.float 0.5
  %0 = torch.constant.int 0
  %1 = torch.constant.int 1
  %200 = torch.constant.int 200
  %false = torch.constant.bool false
  %ones = torch.prim.ListConstruct %1, %1 : (!torch.int, !torch.int) -> !ints
  %zeros = torch.prim.ListConstruct %0, %0 : (!torch.int, !torch.int) -> !ints
  %qx = torch.aten._make_per_tensor_quantized_tensor %x, %half, %200
      : !u8, !torch.float, !torch.int -> !qu
  %qw = torch.aten._make_per_tensor_quantized_tensor %w, %half, %1
      : !i8, !torch.float, !torch.int -> !q
  %qb = torch.aten._make_per_tensor_quantized_tensor %bias, %half, %0
      : !torch.vtensor<[2],si32>, !torch.float, !torch.int -> !bias
  %product = torch.aten.matmul %qx, %qw : !qu, !q -> !torch.vtensor<[2,2,3,3],si32>
  %sums = torch.aten.convolution %qx, %qw, %qb, %ones, %ones, %ones, %false, %zeros, %1
      : !qu, !q, !bias, !ints, !ints, !ints, !torch.bool, !ints, !torch.int -> !sums
  %real = torch.aten.dequantize.tensor %sums : !sums -> !torch.vtensor<[2,2,3,3],f32>
  return %product, %real, %qx
      : !torch.vtensor<[2,2,3,3],si32>, !torch.vtensor<[2,2,3,3],f32>, !qu
}
"""


def test_ir_may_contract_quantised_tensors_and_return_their_codes():
    def reference(x, w, bias):
        lhs, rhs = x.int() - 200, w.int() - 1
        return lhs @ rhs, F.conv2d(lhs.float(), rhs.float(), bias.float(), padding=1) / 4, x

    arguments = codes(torch.uint8, 2, 2, 3, 3), codes(torch.int8, 2, 2, 3, 3), codes(torch.int32, 2)
    assert_agrees(tallow.compile_mlir(FUSED), reference, *arguments, exact=True)


WIDE = """
!q = !torch.vtensor<[3],!torch.qint16>
!padded = !torch.vtensor<[5],!torch.qint16>
func.func @main(%x: !torch.vtensor<[3],f32>)
    -> (!torch.vtensor<[5],si16>, !torch.vtensor<[5],f32>) {
  %scale = torch.constant.float 0.5
  %0 = torch.constant.int 0
  %1 = torch.constant.int 1
  %code = torch.constant.int -1
  %q = torch.aten.quantize_per_tensor %x, %scale, %1, %code
      : !torch.vtensor<[3],f32>, !torch.float, !torch.int, !torch.int -> !q
  %ones = torch.prim.ListConstruct %1, %1 : (!torch.int, !torch.int) -> !torch.list<int>
  %p = torch.aten.constant_pad_nd %q, %ones, %0 : !q, !torch.list<int>, !torch.int -> !padded
  %codes = torch.aten.int_repr %p : !padded -> !torch.vtensor<[5],si16>
  %y = torch.aten.dequantize.self %p : !padded -> !torch.vtensor<[5],f32>
  return %codes, %y : !torch.vtensor<[5],si16>, !torch.vtensor<[5],f32>
}
"""


def test_ir_may_hold_qint16_and_pad_with_the_zero_point():
    integers, values = tallow.compile_mlir(WIDE)(torch.tensor([1000.1, -1e6, 2.4]))
    assert integers.tolist() == [1, 2001, -32768, 6, 1]
    assert values.tolist() == [0, 1000, -16384.5, 2.5, 0]


def test_lockstep_checks_the_ops_around_them():
    report = tallow.lockstep(lambda x: round_trip(x * 2), (torch.randn(3, 4),))
    assert report.agrees and "all 2 ops" in str(report)
