// RUN: tallow-opt %s --torch-scalarize-shapes --torch-drop-abstract-interp-calculations --canonicalize | FileCheck %s

!one = !torch.vtensor<[1],si64>
!image = !torch.vtensor<[?,4],f32>

// CHECK-LABEL: @sizes_and_literals_become_ints
// CHECK: %[[ROWS:.*]] = torch.aten.size.int %arg0, %int0
// CHECK: %[[TWICE:.*]] = torch.aten.mul.int %[[ROWS]], %int2
// CHECK: return %[[TWICE]], %int-2
func.func @sizes_and_literals_become_ints(%x: !image) -> (!torch.int, !torch.int) {
  %zero = torch.constant.int 0
  %two = torch.constant.int 2
  %sizes = torch.aten._shape_as_tensor %x : !image -> !torch.vtensor<[2],si64>
  %last = torch.vtensor.literal(dense<-1> : tensor<1xsi64>) : !one
  %list = torch.prim.ListConstruct %sizes, %last : (!torch.vtensor<[2],si64>, !one) -> !torch.list<vtensor>
  %all = torch.aten.cat %list, %zero : !torch.list<vtensor>, !torch.int -> !torch.vtensor<[3],si64>
  %twice = torch.aten.mul.Scalar %all, %two : !torch.vtensor<[3],si64>, !torch.int -> !torch.vtensor<[3],si64>
  %0 = torch.aten.select.int %twice, %zero, %zero : !torch.vtensor<[3],si64>, !torch.int, !torch.int -> !one
  %1 = torch.aten.select.int %twice, %zero, %two : !torch.vtensor<[3],si64>, !torch.int, !torch.int -> !one
  %2 = torch.aten.item %0 : !one -> !torch.int
  %3 = torch.aten.item %1 : !one -> !torch.int
  return %2, %3 : !torch.int, !torch.int
}

// CHECK-LABEL: @arithmetic_that_may_wrap_stays_on_tensors
// CHECK: torch.aten.mul.Scalar
func.func @arithmetic_that_may_wrap_stays_on_tensors(%n: !torch.int) -> !torch.int {
  %0 = torch.prim.NumToTensor.Scalar %n : !torch.int -> !torch.vtensor<[],si64>
  %1 = torch.aten.mul.Scalar %0, %n : !torch.vtensor<[],si64>, !torch.int -> !torch.vtensor<[],si64>
  %2 = torch.aten.item %1 : !torch.vtensor<[],si64> -> !torch.int
  return %2 : !torch.int
}

// CHECK-LABEL: @calculations_go
// CHECK-NEXT: %0 = torch.aten.neg %arg0
// CHECK-NEXT: return %0
func.func @calculations_go(%x: !image) -> !image {
  %y = torch.dtype.calculate {
    %z = torch.aten.neg %x : !image -> !image
    torch.dtype.calculate.yield %z : !image
  } dtypes {
    %dtype = torch.prim.dtype %x : !image -> !torch.int
    torch.dtype.calculate.yield.dtypes %dtype : !torch.int
  } : !image
  return %y : !image
}
