// The kernels that a GPU gets, and the strategies that decide how they run.
// RUN: tallow-opt %s --split-input-file --torch-backend-to-linalg-on-tensors-backend-pipeline \
// RUN:   --tallow-gpu-kernels-pipeline | FileCheck %s
// RUN: tallow-opt %s --split-input-file --torch-backend-to-linalg-on-tensors-backend-pipeline \
// RUN:   --tallow-gpu-kernels-pipeline=tiles=FALSE | FileCheck %s --check-prefix=UNTILED
// RUN: not tallow-opt %s --split-input-file --tallow-gpu-choose-kernels=tiles=some 2>&1 \
// RUN:   | FileCheck %s --check-prefix=OPTION

// UNTILED-NOT: tallow.strategy = "tiled_matmul"
// OPTION: tiles must be true or false, not 'some'

// The transpose and the activation join the matmul, and f16 is stored as f16.
// CHECK: func private @contraction_0
// CHECK: tallow.strategy = "tiled_matmul"
// CHECK-NOT: tallow.promoted
// CHECK-LABEL: func @linear
// CHECK-COUNT-2: call @contraction_
// CHECK-NEXT: return
!t = !torch.vtensor<[64,64],f16>
func.func @linear(%x: !t, %w: !t) -> !t {
  %none = torch.constant.none
  %y = torch.aten.linear %x, %w, %none : !t, !t, !torch.none -> !t
  %z = torch.aten.relu %y : !t -> !t
  %r = torch.aten.mm %z, %w : !t, !t -> !t
  return %r : !t
}

// -----

// CHECK: tallow.strategy = "untiled_matmul"
// CHECK-LABEL: func @one_row
!row = !torch.vtensor<[1,64],f32>
func.func @one_row(%x: !row, %w: !torch.vtensor<[64,64],f32>) -> !row {
  %y = torch.aten.mm %x, %w : !row, !torch.vtensor<[64,64],f32> -> !row
  return %y : !row
}

// -----

// CHECK-COUNT-2: tallow.phase_end
// CHECK-LABEL: func @attention
// CHECK-NOT: call
// CHECK: call @attention_0
// CHECK-NOT: call
// CHECK: return
!t = !torch.vtensor<[1,2,?,16],bf16>
func.func @attention(%x: !t) -> !t {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %true = torch.constant.bool true
  %false = torch.constant.bool false
  %y = torch.aten.scaled_dot_product_attention %x, %x, %x, %none, %zero, %true, %none, %false
      : !t, !t, !t, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> !t
  return %y : !t
}

// -----

// CHECK: tallow.strategy = "split_k"
// CHECK-LABEL: func @long_sum
func.func @long_sum(%x: !torch.vtensor<[1000000],f32>) -> !torch.vtensor<[],f32> {
  %none = torch.constant.none
  %y = torch.aten.sum %x, %none : !torch.vtensor<[1000000],f32>, !torch.none -> !torch.vtensor<[],f32>
  return %y : !torch.vtensor<[],f32>
}

// -----

// Each round of a sort is one kernel, and the host touches no element.
// CHECK-LABEL: func @sort
// CHECK-NOT: tensor.extract
// CHECK: scf.while
// CHECK: } do {
// CHECK-NEXT: ^bb0
// CHECK-NEXT: call @elementwise_
// CHECK-NOT: tensor.extract
// CHECK: return
func.func @sort(%x: !torch.vtensor<[1000],f32>) -> !torch.vtensor<[1000],si64> {
  %zero = torch.constant.int 0
  %false = torch.constant.bool false
  %y = torch.aten.argsort %x, %zero, %false
      : !torch.vtensor<[1000],f32>, !torch.int, !torch.bool -> !torch.vtensor<[1000],si64>
  return %y : !torch.vtensor<[1000],si64>
}
