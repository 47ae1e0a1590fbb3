// Every op's syntax survives text, the generic form and bytecode.
// RUN: tallow-opt %s | tallow-opt | FileCheck %s
// RUN: tallow-opt %s --mlir-print-op-generic | tallow-opt | FileCheck %s
// RUN: tallow-opt %s --emit-bytecode | tallow-opt | FileCheck %s

!matrix = !torch.vtensor<[?,3],f32>

// CHECK-LABEL: @constants
// CHECK-NEXT: %int-3 = torch.constant.int -3
// CHECK-NEXT: %int-9223372036854775808 = torch.constant.int -9223372036854775808
// CHECK-NEXT: %float1.000000e-05 = torch.constant.float 1.000000e-05
// CHECK-NEXT: %float-Inf = torch.constant.float 0xFFF0000000000000
// CHECK-NEXT: %true = torch.constant.bool true
// CHECK-NEXT: %none = torch.constant.none
// CHECK-NEXT: %str = torch.constant.str "a\22b" {note}
// CHECK-NEXT: %cpu = torch.constant.device "cpu"
// CHECK-NEXT: "torch.constant.number"() <{value = 2 : i64}> : () -> !torch.number
// CHECK-NEXT: torch.vtensor.literal(dense<[1, 2]> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
// CHECK-NEXT: torch.vtensor.literal(dense_resource<weight> : tensor<1xf32>) : !torch.vtensor<[1],f32>
// CHECK-NEXT: torch.tensor.literal(dense<true> : tensor<i1>) : !torch.tensor
func.func @constants() {
  %0 = torch.constant.int -3
  %1 = torch.constant.int -9223372036854775808
  %2 = torch.constant.float 1.0e-5
  %3 = torch.constant.float 0xFFF0000000000000
  %4 = torch.constant.bool true
  %5 = torch.constant.none
  %6 = torch.constant.str "a\"b" {note}
  %7 = torch.constant.device "cpu"
  %8 = "torch.constant.number"() {value = 2} : () -> !torch.number
  %9 = torch.vtensor.literal(dense<[1, 2]> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
  %10 = torch.vtensor.literal(dense_resource<weight> : tensor<1xf32>) : !torch.vtensor<[1],f32>
  %11 = torch.tensor.literal(dense<true> : tensor<i1>) : !torch.tensor
  return
}

// CHECK-LABEL: @schema_ops
// CHECK-NEXT: torch.aten.add.Tensor %arg0, %arg0, %arg1 : !torch.vtensor<[?,3],f32>, !torch.vtensor<[?,3],f32>, !torch.int -> !torch.vtensor
// CHECK-NEXT: :2 = torch.aten.max.dim %arg0, %arg1, %arg2 : {{.*}} -> !torch.vtensor, !torch.vtensor
// CHECK-NEXT: torch.aten._assert_async %arg0 : !torch.vtensor<[?,3],f32>{{$}}
// CHECK-NEXT: torch.prim.Uninitialized : !torch.int
// CHECK-NEXT: torch.operator "torch.custom.scale"(%arg0) {by = 2 : i64} : (!torch.vtensor<[?,3],f32>) -> !torch.vtensor
// CHECK-NEXT: torch.operator "with.region"() : () -> !torch.int {
// CHECK-NEXT: torch.operator_terminator %arg1 : !torch.int
func.func @schema_ops(%x: !matrix, %n: !torch.int, %flag: !torch.bool) {
  %0 = torch.aten.add.Tensor %x, %x, %n : !matrix, !matrix, !torch.int -> !torch.vtensor
  %1:2 = torch.aten.max.dim %x, %n, %flag : !matrix, !torch.int, !torch.bool -> !torch.vtensor, !torch.vtensor
  torch.aten._assert_async %x : !matrix
  %2 = torch.prim.Uninitialized : !torch.int
  %3 = torch.operator "torch.custom.scale"(%x) {by = 2} : (!matrix) -> !torch.vtensor
  %4 = torch.operator "with.region"() : () -> !torch.int {
    torch.operator_terminator %n : !torch.int
  }
  return
}

// CHECK-LABEL: @lists
// CHECK-NEXT: torch.prim.ListConstruct : () -> !torch.list<int>
// CHECK-NEXT: torch.prim.ListConstruct %arg0, %arg1 : (!torch.vtensor<[?,3],f32>, !torch.none) -> !torch.list<optional<vtensor>>
// CHECK-NEXT: torch.prim.ListUnpack %0 : !torch.list<int> -> !torch.int, !torch.int
// CHECK-NEXT: torch.prim.TupleConstruct %arg1 : !torch.none -> !torch.tuple<none>
// CHECK-NEXT: torch.prim.TupleUnpack %3 : !torch.tuple<none> -> !torch.none
func.func @lists(%x: !matrix, %none: !torch.none) {
  %0 = torch.prim.ListConstruct : () -> !torch.list<int>
  %1 = torch.prim.ListConstruct %x, %none : (!matrix, !torch.none) -> !torch.list<optional<vtensor>>
  %2:2 = torch.prim.ListUnpack %0 : !torch.list<int> -> !torch.int, !torch.int
  %3 = torch.prim.TupleConstruct %none : !torch.none -> !torch.tuple<none>
  %4 = torch.prim.TupleUnpack %3 : !torch.tuple<none> -> !torch.none
  return
}

// CHECK-LABEL: @control_flow
// CHECK-NEXT: %0 = torch.prim.If %arg0 -> (!torch.int) {
// CHECK-NEXT:   torch.prim.If.yield %arg1 : !torch.int
// CHECK-NEXT: } else {
// CHECK:      torch.prim.If %arg0 -> () {
// CHECK-NEXT:   torch.runtime.assert %arg0, "holds"
// CHECK-NEXT:   torch.prim.If.yield{{$}}
// CHECK:      torch.prim.Loop %arg1, %arg0, init(%0) {
// CHECK-NEXT: ^bb0(%arg2: !torch.int, %arg3: !torch.int):
// CHECK-NEXT:   torch.prim.Loop.condition %arg0, iter(%arg2 : !torch.int)
// CHECK-NEXT: } : (!torch.int, !torch.bool, !torch.int) -> !torch.int
// CHECK-NEXT: torch.prim.Loop %arg1, %arg0, init() {
// CHECK:        torch.prim.Loop.condition %arg0, iter()
func.func @control_flow(%flag: !torch.bool, %n: !torch.int) {
  %0 = torch.prim.If %flag -> (!torch.int) {
    torch.prim.If.yield %n : !torch.int
  } else {
    torch.prim.If.yield %n : !torch.int
  }
  torch.prim.If %flag -> () {
    torch.runtime.assert %flag, "holds"
    torch.prim.If.yield
  } else {
    torch.prim.If.yield
  }
  %1 = torch.prim.Loop %n, %flag, init(%0) {
  ^bb0(%i: !torch.int, %carried: !torch.int):
    torch.prim.Loop.condition %flag, iter(%i : !torch.int)
  } : (!torch.int, !torch.bool, !torch.int) -> !torch.int
  torch.prim.Loop %n, %flag, init() {
  ^bb0(%i: !torch.int):
    torch.prim.Loop.condition %flag, iter()
  } : (!torch.int, !torch.bool) -> ()
  return
}

// CHECK-LABEL: @symbolic_shapes
// CHECK-NEXT: %0 = torch.symbolic_int "s0" {min_val = 2, max_val = 64} : !torch.int
// CHECK-NEXT: torch.bind_symbolic_shape %arg0, [%0], affine_map<()[s0] -> (s0 * 2, 3)> : !torch.vtensor<[?,3],f32>
func.func @symbolic_shapes(%x: !matrix) {
  %0 = torch.symbolic_int "s0" {min_val = 2, max_val = 64} : !torch.int
  torch.bind_symbolic_shape %x, [%0], affine_map<()[s0] -> (s0 * 2, 3)> : !matrix
  return
}

// CHECK-LABEL: @casts
// CHECK-NEXT: torch.derefine %arg1 : !torch.int to !torch.optional<int>
// CHECK-NEXT: torch.prim.unchecked_cast %0 : !torch.optional<int> -> !torch.int
// CHECK-NEXT: torch.tensor_static_info_cast %arg0 : !torch.vtensor<[?,3],f32> to !torch.vtensor
// CHECK-NEXT: torch.copy.to_tensor %2 : !torch.tensor
// CHECK-NEXT: torch.overwrite.tensor.contents %2 overwrites %3 : !torch.vtensor, !torch.tensor
// CHECK-NEXT: torch.copy.to_vtensor %3 : !torch.vtensor
// CHECK-NEXT: torch_c.to_builtin_tensor %arg0 : !torch.vtensor<[?,3],f32> -> tensor<?x3xf32>
// CHECK-NEXT: torch_c.from_builtin_tensor %5 : tensor<?x3xf32> -> !torch.vtensor<[?,3],f32>
// CHECK-NEXT: torch_c.to_i64 %arg1
// CHECK-NEXT: torch_c.from_i64 %7
func.func @casts(%x: !matrix, %n: !torch.int) {
  %0 = torch.derefine %n : !torch.int to !torch.optional<int>
  %1 = torch.prim.unchecked_cast %0 : !torch.optional<int> -> !torch.int
  %2 = torch.tensor_static_info_cast %x : !matrix to !torch.vtensor
  %3 = torch.copy.to_tensor %2 : !torch.tensor
  torch.overwrite.tensor.contents %2 overwrites %3 : !torch.vtensor, !torch.tensor
  %4 = torch.copy.to_vtensor %3 : !torch.vtensor
  %5 = torch_c.to_builtin_tensor %x : !matrix -> tensor<?x3xf32>
  %6 = torch_c.from_builtin_tensor %5 : tensor<?x3xf32> -> !matrix
  %7 = torch_c.to_i64 %n
  %8 = torch_c.from_i64 %7
  return
}

// CHECK: weight: "0x040000000000803F"
{-# dialect_resources: {builtin: {weight: "0x040000000000803F"}} #-}
