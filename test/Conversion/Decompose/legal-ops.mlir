// RUN: tallow-opt %s --torch-decompose-complex-ops | FileCheck %s --check-prefix=ALL
// RUN: tallow-opt %s --torch-decompose-complex-ops=legal-ops=aten.native_layer_norm,torch.aten.silu \
// RUN:   | FileCheck %s --check-prefix=SOME
// RUN: tallow-opt %s --torchdynamo-export-to-torch-backend-pipeline \
// RUN:   | FileCheck %s --check-prefix=ALL
// RUN: tallow-opt %s --pass-pipeline='builtin.module(torch-function-to-torch-backend-pipeline{ \
// RUN:   backend-legal-ops=aten.native_layer_norm,aten.silu extra-library=})' \
// RUN:   | FileCheck %s --check-prefix=SOME
// RUN: tallow-opt %s --torch-function-to-torch-backend-pipeline=decompose-complex-ops=false \
// RUN:   | FileCheck %s --check-prefix=NONE
// RUN: not tallow-opt %s --torch-function-to-torch-backend-pipeline=decompose-complex-ops=maybe 2>&1 \
// RUN:   | FileCheck %s --check-prefix=FLAG

// ALL-NOT: layer_norm
// ALL: torch.aten.rsqrt
// ALL: torch.aten.sigmoid
// SOME: torch.aten.native_layer_norm
// SOME-NEXT: torch.aten.silu
// NONE: torch.aten.layer_norm
// NONE-NEXT: torch.aten.silu
// FLAG: decompose-complex-ops must be true or false, not maybe
!t = !torch.vtensor<[?,4],f32>
func.func @main(%x: !t) -> !t {
  %none = torch.constant.none
  %false = torch.constant.bool false
  %four = torch.constant.int 4
  %eps = torch.constant.float 1.0e-5
  %shape = torch.prim.ListConstruct %four : (!torch.int) -> !torch.list<int>
  %0 = torch.aten.layer_norm %x, %shape, %none, %none, %eps, %false
      : !t, !torch.list<int>, !torch.none, !torch.none, !torch.float, !torch.bool -> !t
  %1 = torch.aten.silu %0 : !t -> !t
  return %1 : !t
}
