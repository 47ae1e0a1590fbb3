"""The back end takes linalg and scf that no torch op produced."""

import pytest
import torch

import tallow


def test_named_ops(each_target):
    compiled = tallow.compile_mlir("""
      func.func @f(%x: tensor<1x6x6x3xf32>, %w: tensor<3x3x3x20xf32>, %i: tensor<5x4xi32>)
          -> (tensor<1x4x4x20xf32>, tensor<5x5xi32>, tensor<5xi32>) {
        %one = arith.constant 1.0 : f32
        %e = tensor.empty() : tensor<1x4x4x20xf32>
        %z = linalg.fill ins(%one : f32) outs(%e : tensor<1x4x4x20xf32>) -> tensor<1x4x4x20xf32>
        %c = linalg.conv_2d_nhwc_hwcf ins(%x, %w : tensor<1x6x6x3xf32>, tensor<3x3x3x20xf32>)
                                      outs(%z : tensor<1x4x4x20xf32>) -> tensor<1x4x4x20xf32>
        %te = tensor.empty() : tensor<4x5xi32>
        %t = linalg.transpose ins(%i : tensor<5x4xi32>) outs(%te : tensor<4x5xi32>)
                              permutation = [1, 0]
        %two = arith.constant dense<2> : tensor<5x5xi32>
        %p = linalg.matmul ins(%i, %t : tensor<5x4xi32>, tensor<4x5xi32>)
                           outs(%two : tensor<5x5xi32>) -> tensor<5x5xi32>
        %start = arith.constant dense<[1, 2, 3, 4, 5]> : tensor<5xi32>
        %r = linalg.reduce { arith.addi } ins(%p : tensor<5x5xi32>) outs(%start : tensor<5xi32>)
                           dimensions = [1]
        %m = linalg.map { arith.muli } ins(%r, %start : tensor<5xi32>, tensor<5xi32>)
                        outs(%start : tensor<5xi32>)
        %s = arith.subi %m, %start : tensor<5xi32>
        return %c, %p, %s : tensor<1x4x4x20xf32>, tensor<5x5xi32>, tensor<5xi32>
      }""")
    x, w = torch.randn(1, 6, 6, 3), torch.randn(3, 3, 3, 20)
    i = torch.randint(-9, 9, (5, 4), dtype=torch.int32)
    convolved, product, sums = compiled(x, w, i)
    expected = torch.conv2d(x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1)).permute(0, 2, 3, 1) + 1
    torch.testing.assert_close(convolved, expected)
    assert torch.equal(product, i @ i.t() + 2)
    start = torch.arange(1, 6)
    assert torch.equal(sums, ((product.sum(1) + start) * start - start).int())


def test_slices_reshapes_and_generated_tensors(each_target):
    compiled = tallow.compile_mlir("""
      func.func @f(%x: tensor<?x20xf32>, %row: index) -> (tensor<?x20xf32>, tensor<?x?xf32>) {
        %c0 = arith.constant 0 : index
        %c5 = arith.constant 5 : index
        %c4 = arith.constant 4 : index
        %ramp = tensor.generate {
          ^bb0(%i: index):
            %n = arith.index_cast %i : index to i32
            %v = arith.sitofp %n : i32 to f32
            tensor.yield %v : f32
        } : tensor<6xf32>
        %y = tensor.insert_slice %ramp into %x[%row, 2] [1, 6] [1, 3]
            : tensor<6xf32> into tensor<?x20xf32>
        %n = tensor.dim %y, %c0 : tensor<?x20xf32>
        %m = arith.muli %n, %c4 : index
        %shape = tensor.from_elements %c5, %m : tensor<2xindex>
        %z = tensor.reshape %x(%shape) : (tensor<?x20xf32>, tensor<2xindex>) -> tensor<?x?xf32>
        return %y, %z : tensor<?x20xf32>, tensor<?x?xf32>
      }""")
    x = torch.randn(3, 20)
    inserted, reshaped = compiled(x, 1)
    assert torch.equal(reshaped, x.view(5, 12))
    x[1, 2::3] = torch.arange(6.0)
    assert torch.equal(inserted, x)


def test_an_update_leaves_other_readers_their_value(each_target):
    compiled = tallow.compile_mlir("""
      func.func @f(%x: tensor<4xi64>, %n: index) -> (tensor<4xi64>, tensor<4xi64>, tensor<4xi64>) {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %c4 = arith.constant 4 : index
        %twice = arith.addi %x, %x : tensor<4xi64>
        %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %twice, %b = %twice)
            -> (tensor<4xi64>, tensor<4xi64>) {
          %at = arith.remui %i, %c4 : index
          %v = tensor.extract %twice[%at] : tensor<4xi64>
          %odd = arith.index_cast %i : index to i1
          %sum = arith.addi %a, %b : tensor<4xi64>
          %next = scf.if %odd -> tensor<4xi64> {
            %u = tensor.insert %v into %sum[%c0] : tensor<4xi64>
            scf.yield %u : tensor<4xi64>
          } else {
            scf.yield %a : tensor<4xi64>
          }
          scf.yield %b, %next : tensor<4xi64>, tensor<4xi64>
        }
        return %r#0, %r#1, %twice : tensor<4xi64>, tensor<4xi64>, tensor<4xi64>
      }""")
    x = torch.tensor([1, 2, 3, 4])
    for steps in (0, 1, 2, 7):
        a = b = x * 2
        for i in range(steps):
            a, b = b, torch.cat([x[i % 4, None] * 2, (a + b)[1:]]) if i % 2 else a
        assert [t.tolist() for t in compiled(x, steps)] == [a.tolist(), b.tolist(), [2, 4, 6, 8]]


def test_a_loop_may_grow_its_tensor(each_target):
    compiled = tallow.compile_mlir("""
      func.func @f(%x: tensor<?xf32>, %limit: index) -> tensor<?xf32> {
        %c0 = arith.constant 0 : index
        %r = scf.while (%t = %x) : (tensor<?xf32>) -> tensor<?xf32> {
          %n = tensor.dim %t, %c0 : tensor<?xf32>
          %more = arith.cmpi slt, %n, %limit : index
          scf.condition(%more) %t : tensor<?xf32>
        } do {
        ^bb0(%t: tensor<?xf32>):
          %negated = arith.negf %t : tensor<?xf32>
          %both = tensor.concat dim(0) %t, %negated
              : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
          scf.yield %both : tensor<?xf32>
        }
        return %r : tensor<?xf32>
      }""")
    x = expected = torch.randn(3)
    while len(expected) < 1000:
        expected = torch.cat([expected, -expected])
    assert torch.equal(compiled(x, 1000), expected)


@pytest.mark.parametrize("size", [2**29, 2**32, -1])
def test_memory_that_cannot_be_had_is_an_error(size, each_target):
    compiled = tallow.compile_mlir("""
      func.func @f(%n: index, %v: f32) -> f32 {
        %c0 = arith.constant 0 : index
        %t = tensor.splat %v[%n, %n] : tensor<?x?xf32>
        %r = tensor.extract %t[%c0, %c0] : tensor<?x?xf32>
        return %r : f32
      }""")
    errors, message = (MemoryError, tallow.ExecutionError), "out of memory"
    if each_target == "vulkan" and size == 2**29:  # Its bytes can be counted, but not allocated.
        errors, message = tallow.DeviceError, f"{2**60} bytes, but the maxMemoryAllocationSize"
    with pytest.raises(errors, match=message):
        compiled(size, 1.5)
    assert compiled(3, 1.5) == 1.5


def test_neighbours_loop_over_different_ranges(each_target):
    """A lane whose loop is over must not load, check or divide any more."""
    compiled = tallow.compile_mlir("""
      func.func @f(%x: tensor<?xi32>, %from: tensor<?xindex>, %to: tensor<?xindex>)
          -> tensor<?xi32> {
        %c0 = arith.constant 0 : index
        %c3 = arith.constant 3 : index
        %zero = arith.constant 0 : i32
        %big = arith.constant 1000 : i32
        %n = tensor.dim %from, %c0 : tensor<?xindex>
        %sums = tensor.generate %n {
          ^bb0(%j: index):
            %first = tensor.extract %from[%j] : tensor<?xindex>
            %end = tensor.extract %to[%j] : tensor<?xindex>
            %sum = scf.for %i = %first to %end step %c3 iter_args(%total = %big) -> i32 {
              %term = tensor.extract %x[%i] : tensor<?xi32>
              %fits = arith.cmpi ne, %term, %zero : i32
              cf.assert %fits, "a term is zero"
              %part = arith.divsi %big, %term : i32
              %next = arith.addi %total, %part : i32
              scf.yield %next : i32
            }
            tensor.yield %sum : i32
        } : tensor<?xi32>
        return %sums : tensor<?xi32>
      }""")
    x = torch.randint(1, 50, (40,), dtype=torch.int32)
    x[30:] = 0
    starts, ends = torch.randint(0, 31, (2, 77))
    starts[5], ends[5], starts[6], ends[6] = 2**62, -(2**62) - 9, 2**40, 2**40
    ranges = [range(a, b, 3) for a, b in zip(starts, ends, strict=True)]
    expected = [1000 + sum(1000 // int(x[i]) for i in members) for members in ranges]
    assert compiled(x, starts, ends).tolist() == expected
    starts[76], ends[76] = 24, 31
    with pytest.raises(tallow.ExecutionError, match="a term is zero"):
        compiled(x, starts, ends)


def test_a_loop_in_a_body_may_carry_tensors():
    compiled = tallow.compile_mlir("""
      func.func @f(%x: tensor<40xf32>, %y: tensor<40xf32>) -> tensor<40xf32> {
        %c0 = arith.constant 0 : index
        %c1 = arith.constant 1 : index
        %picked = tensor.generate {
          ^bb0(%j: index):
            %r:2 = scf.for %i = %c0 to %j step %c1 iter_args(%a = %x, %b = %y)
                -> (tensor<40xf32>, tensor<40xf32>) {
              scf.yield %b, %a : tensor<40xf32>, tensor<40xf32>
            }
            %element = tensor.extract %r#0[%j] : tensor<40xf32>
            tensor.yield %element : f32
        } : tensor<40xf32>
        return %picked : tensor<40xf32>
      }""")
    x, y = torch.randn(2, 40)
    assert torch.equal(compiled(x, y), torch.where(torch.arange(40) % 2 == 0, x, y))
