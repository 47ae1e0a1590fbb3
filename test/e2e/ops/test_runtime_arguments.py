"""Numbers that are usually constants may be known only at run time, and lists may be changed."""

import math

import pytest
import torch

import tallow
from torch_text import check_text, write

X, IMAGE, KERNEL = torch.randn(3, 7), torch.randn(1, 2, 5, 6), torch.randn(3, 2, 2, 3)


def check(program, first, *others):
    check_text(program, *first, also=others, tensor="!torch.vtensor", dynamic=True)


def test_the_order_of_a_norm():
    def program(t, x, order):
        return [t.call("linalg_vector_norm", x, order, [1]), t.call("norm.Scalar", x, order)]

    check(program, *((X.relu() + (n < 0), n) for n in (3.0, 2.0, 0.0, -1.5, math.inf, -math.inf)))


def test_a_correction_a_step_and_a_padding():
    def program(t, x, image, kernel, n):
        plain = t.call("convolution", image, kernel, None, [2, 1], [n, 1], [1, 1], False, [0, 0], 1)
        options = [2, 2], [1, n], [1, 1], True, [1, 0], 1
        turned = t.call("convolution", plain, kernel, None, *options)
        return [t.call("var.correction", x, [1], n), t.call("unfold", x, 1, 3, n), plain, turned]

    check(program, *((X, IMAGE, KERNEL, n) for n in (1, 2, 3)))


@pytest.mark.every_target
def test_the_strides_dilations_and_groups_of_convolutions(each_target):
    def program(t, image, kernel, stride, dilation, groups):
        window = [stride, 1], [1, 2], [1, dilation]
        y = t.call("convolution", image, kernel, None, *window, False, [0, 0], groups)
        extra = [t.call("sub.int", stride, 1), 0]
        turned = t.call("convolution", y, kernel, None, *window, True, extra, groups)
        options = [6], *window, False, [0, 0], groups, [True] * 3
        return [y, turned, *t.call("convolution_backward", y, image, kernel, *options)]

    kernel = torch.randn(6, 2, 2, 3)
    check(program, *((torch.randn(2, 2 * n, 7, 6), kernel, n, 4 - n, n) for n in (1, 2, 3)))


def test_a_stride_in_three_dynamic_dims():
    def program(t, x, kernel, stride):
        return [t.call("conv3d", x, kernel, None, [stride] * 3, [0] * 3, [1] * 3, 1)]

    check(program, *((torch.randn(2, 2, 4, 5, 6), torch.randn(3, 2, 2, 1, 3), n) for n in (1, 2)))


def test_a_dim_counts_from_the_end_that_its_op_has():
    def program(t, x, cube, dim):
        pieces = t.unpack(t.call("tensor_split.sections", cube, 2, dim), 2)
        similar = t.call("cosine_similarity", x, cube, dim)
        return [similar, t.call("unsqueeze_copy", x, dim), t.call("cumsum", cube, dim), *pieces]

    check(program, *((X, torch.randn(2, 3, 7), dim) for dim in range(-3, 3)))


def test_a_permutation_and_a_repeated_dim():
    def program(t, x, i, j, k):
        return [t.call("permute", x, [i, j, k]), t.call("roll", x, [1, 2], [i, i])]

    x = torch.randn(2, 3, 4)
    check(program, (x, 0, 1, 2), (x, -1, 0, 1), (x, 1, -1, -3))


SUM = """
func.func @main(%x: !torch.vtensor<[2,3,2],f32>, %dim: !torch.int, %keep: !torch.bool)
    -> !torch.vtensor<[?,?],f32> {
  %none = torch.constant.none
  %dims = torch.prim.ListConstruct %dim : (!torch.int) -> !torch.list<int>
  %y = torch.aten.sum.dim_IntList %x, %dims, %keep, %none
      : !torch.vtensor<[2,3,2],f32>, !torch.list<int>, !torch.bool, !torch.none
      -> !torch.vtensor<[?,?],f32>
  return %y : !torch.vtensor<[?,?],f32>
}"""


@pytest.mark.parametrize("passes", ["", "torch-restructure-non-constant-axes"])
def test_a_value_that_the_declared_type_rules_out_is_an_error(passes):
    compiled = tallow.compile_mlir(tallow.run_pipeline(SUM, passes))
    x = torch.randn(2, 3, 2)
    for dim in range(-3, 3):
        torch.testing.assert_close(compiled(x, dim, False), x.sum(dim))
    for dim, keep, name in (3, False, "dim"), (-4, False, "dim"), (0, True, "keepdim"):
        with pytest.raises(tallow.ExecutionError, match=f"`{name}` must suit"):
            compiled(x, dim, keep)


def test_the_reduction_of_a_loss():
    text = """
    !x = !torch.vtensor<[3,7],f32>
    func.func @main(%x: !x, %y: !x, %reduction: !torch.int) -> !torch.vtensor<[],f32> {
      %loss = torch.aten.mse_loss %x, %y, %reduction : !x, !x, !torch.int -> !torch.vtensor<[],f32>
      return %loss : !torch.vtensor<[],f32>
    }"""
    compiled = tallow.compile_mlir(text)
    for reduction in 1, 2:
        expected = torch.ops.aten.mse_loss(X, X.abs(), reduction)
        torch.testing.assert_close(compiled(X, X.abs(), reduction), expected)
    with pytest.raises(tallow.ExecutionError, match="`reduction` must suit"):
        compiled(X, X, 0)


def test_numbers_that_pick_a_formula():
    def program(t, x, n):
        square = t.call("mul.int", n, n)
        turned = t.call("rot90", x, n, [0, 1])
        gamma = t.call("polygamma", square, t.call("abs", x))
        return [
            t.call("round.decimals", x, n),
            turned,
            gamma,
            t.call("_pdist_forward", x, t.call("Float.int", square)),
        ]

    check(program, *((X * 3, n) for n in (0, 1, 2, -1)))


def test_a_number_may_turn_out_to_be_one_that_eager_treats_apart():
    def program(t, x, odd, logits, classes, beta, exponent, count):
        rows = t.unpack(t.call("unbind.int", x), 2)
        sums = t.call("addmm", odd, x, x, beta), t.call("addr", odd, *rows, beta)
        loss = t.call("cross_entropy_loss", logits, classes, None, 1, -100, beta)
        power = t.call("pow.Tensor_Scalar", odd, exponent)
        return [*sums, loss, power, t.call("one_hot", classes, count)]

    odd = torch.tensor([[-math.inf, math.nan], [-0.0, 2]])
    tensors = torch.randn(2, 2), odd, torch.tensor([[1, -math.inf], [2, 3]]), torch.tensor([0, 1])
    check(program, *((*tensors, *x) for x in [(0.0, 0.5, -1), (0.5, -0.5, 3), (0.0, 1.5, 2)]))


def test_a_size_may_turn_out_to_be_minus_one():
    def program(t, x, rows, columns):
        return [t.call("view", x, [rows, columns]), t.call("expand", x, [2, rows, columns])]

    check(program, (X, 3, 7), (X, -1, 7), (X, 3, -1))
    compiled = tallow.compile_mlir(write(program, X, 3, 7, tensor="!torch.vtensor"))
    with pytest.raises(tallow.ExecutionError, match="a size of -1 needs other sizes"):
        compiled(X, -1, -1)


def test_any_of_the_dynamic_dims_may_be_the_one_to_squeeze():
    compiled = tallow.compile_mlir("""
    func.func @main(%x: !torch.vtensor<[?,?,?],f32>) -> !torch.vtensor<[?,?],f32> {
      %y = torch.aten.squeeze %x : !torch.vtensor<[?,?,?],f32> -> !torch.vtensor<[?,?],f32>
      return %y : !torch.vtensor<[?,?],f32>
    }""")
    for dim in range(3):
        assert torch.equal(compiled(X.unsqueeze(dim)), X)
    with pytest.raises(tallow.ExecutionError, match="must leave the result's rank"):
        compiled(torch.ones(1, 1, 2))


def test_a_branch_may_give_a_list():
    def program(t, x, flag):
        sizes = t.branch(flag, lambda: [t.value([7, 3])], lambda: [t.value([1, 21])])
        return [t.call("view", x, sizes[0])]

    compiled = tallow.compile_mlir(write(program, X, True, tensor="!torch.vtensor"))
    assert torch.equal(compiled(X, True), X.view(7, 3))
    assert torch.equal(compiled(X, False), X.view(1, 21))


def test_scale_factors():
    def program(t, x, scale):
        nearest = t.call("upsample_nearest2d.vec", x, None, [scale, 2.0])
        return [nearest, t.call("upsample_bilinear2d.vec", x, None, False, [1.5, scale])]

    check(program, (IMAGE, 2.0), (IMAGE, 1.7), (IMAGE, 0.5))


def test_the_modes_of_a_grid_sampler():
    def program(t, x, grid, interpolation, padding):
        return [t.call("grid_sampler_2d", x, grid, interpolation, padding, False)]

    grid = torch.randn(1, 3, 4, 2)
    check(program, *((IMAGE, grid, *modes) for modes in [(0, 1), (1, 2), (2, 0)]))


def test_the_range_of_fake_codes():
    def program(t, x, least, most):
        return [t.call("fake_quantize_per_tensor_affine", x, 0.01, 3, least, most)]

    check(program, (X, -8, 7), (X, 0, 255), (X, -1000, 3))


def test_a_piece_of_a_dynamic_dim():
    def program(t, x):
        return [t.element(t.call("split.Tensor", x, 3, 1), 1)]

    check(program, (X,), (X[:, :4],))


def test_the_probability_of_dropout():
    def program(t, x, p):
        return [t.call("dropout", x, p, True), t.call("dropout", x, p, False)]

    x = torch.ones(20_000)
    compiled = tallow.compile_mlir(write(program, x, 0.5, tensor="!torch.vtensor"))
    for p, values in [(0.0, [1]), (0.75, [0, 4]), (1.0, [0])]:
        dropped, whole = compiled(x, p)
        assert dropped.unique().tolist() == values
        assert (dropped == 0).float().mean().item() == pytest.approx(p, abs=0.03)
        assert torch.equal(whole, x)
    with pytest.raises(tallow.ExecutionError, match="from 0 to 1"):
        compiled(x, 1.5)


def test_a_dtype_must_be_the_declared_one():
    compiled = tallow.compile_mlir("""
    func.func @main(%x: !torch.vtensor<[2],f32>, %dtype: !torch.int) -> !torch.vtensor<[2],si32> {
      %y = torch.prims.convert_element_type %x, %dtype
          : !torch.vtensor<[2],f32>, !torch.int -> !torch.vtensor<[2],si32>
      return %y : !torch.vtensor<[2],si32>
    }""")
    assert compiled(torch.tensor([1.5, -2]), 3).tolist() == [1, -2]
    with pytest.raises(tallow.ExecutionError, match="the dtype must be the declared one"):
        compiled(torch.ones(2), 4)


def test_an_index_into_a_list_of_tensors():
    def program(t, x, index):
        return [t.element(t.value([t.call("clone", x), t.call("neg", x), t.call("abs", x)]), index)]

    compiled = tallow.compile_mlir(write(program, X, 0, tensor="!torch.vtensor"))
    for index in (0, 1, -1):
        assert torch.equal(compiled(X, index), [X, -X, X.abs()][index])


def test_greatest_common_divisors():
    def program(t, x, y):
        return [t.call("gcd", x, y), t.call("lcm", x, y)]

    numbers = torch.tensor([0, 1, -1, 12, -18, 35, 832_040, 514_229], dtype=torch.int32)
    check(program, (numbers[:, None], numbers[:6]))


CHANGES = {
    "append.t %list, %n : !L, !torch.int -> !L": lambda x, n: x.append(n),
    "extend.t %list, %pair : !L, !L": lambda x, n: x.extend([n, 1]),
    "insert.t %list, %back, %n : !L, !torch.int, !torch.int": lambda x, n: x.insert(-2, n),
    "_set_item.t %list, %one, %n : !L, !torch.int, !torch.int -> !L": lambda x, n: x.__setitem__(
        1, n
    ),
    "pop.t %list, %back : !L, !torch.int -> !torch.int": lambda x, _: x.pop(-2),
    "sort.int %list, %true : !L, !torch.bool": lambda x, _: x.sort(reverse=True),
    "Delete.t %list, %one : !L, !torch.int": lambda x, _: x.pop(1),
    "reverse.t %list : !L": lambda x, _: x.reverse(),
    "clear.t %list : !L": lambda x, _: x.clear(),
}


@pytest.mark.parametrize("passes", ["", "cse,canonicalize"])
def test_each_use_of_a_list_sees_the_changes_before_it(passes):
    zeros = "torch.aten.new_zeros %x, %list, %no, %no, %no, %no : !X, !L, !N, !N, !N, !N -> !T"
    lines = [f"torch.aten.{change}\n%y{i} = {zeros}" for i, change in enumerate(CHANGES)]
    body = "\n".join(lines)
    results, types = ", ".join(f"%y{i}" for i in range(len(lines))), ", ".join(["!T"] * len(lines))
    text = f"""
    !L = !torch.list<int>
    !N = !torch.none
    !T = !torch.vtensor
    !X = !torch.vtensor<[?,3],f32>
    func.func @main(%x: !X, %n: !torch.int) -> ({types}) {{
      %one = torch.constant.int 1
      %back = torch.constant.int -2
      %true = torch.constant.bool true
      %no = torch.constant.none
      %pair = torch.prim.ListConstruct %n, %one : (!torch.int, !torch.int) -> !L
      %list = torch.aten.size %x : !X -> !L
      {body}
      return {results} : {types}
    }}"""
    compiled = tallow.compile_mlir(tallow.run_pipeline(text, passes))
    sizes = [2, 3]
    for change, y in zip(CHANGES.values(), compiled(torch.ones(2, 3), 4), strict=True):
        change(sizes, 4)
        assert list(y.shape) == sizes
