// Each pass converts its own families, and leaves casts where they meet the others.
// RUN: tallow-opt %s --pass-pipeline='builtin.module(func.func(convert-torch-to-linalg))' \
// RUN:   | FileCheck %s --check-prefix=LINALG
// RUN: tallow-opt %s --convert-torch-to-arith | FileCheck %s --check-prefix=ARITH
// RUN: tallow-opt %s --convert-torch-to-tensor | FileCheck %s --check-prefix=TENSOR

!vector = !torch.vtensor<[?],f32>

// LINALG: torch.aten.numel
// LINALG: %[[SUM:.*]] = torch.aten.add.int
// LINALG: torch_c.to_builtin_tensor %arg0
// LINALG: torch_c.to_i64 %[[SUM]]
// LINALG: %[[RESULT:.*]] = linalg.generic
// LINALG: torch_c.from_builtin_tensor %[[RESULT]]

// ARITH: torch_c.to_i64
// ARITH: arith.addi
// ARITH: %[[SUM:.*]] = torch_c.from_i64
// ARITH: torch.aten.mul.Scalar %arg0, %[[SUM]]

// TENSOR: tensor.dim
// TENSOR: %[[COUNT:.*]] = torch_c.from_i64
// TENSOR: torch.aten.add.int %[[COUNT]]
func.func @scale_by_size(%x: !vector) -> !vector {
  %one = torch.constant.int 1
  %0 = torch.aten.numel %x : !vector -> !torch.int
  %1 = torch.aten.add.int %0, %one : !torch.int, !torch.int -> !torch.int
  %2 = torch.aten.mul.Scalar %x, %1 : !vector, !torch.int -> !vector
  return %2 : !vector
}
