// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline --split-input-file \
// RUN:   --verify-diagnostics | FileCheck %s

!any = !torch.vtensor
!steps = !torch.vtensor<[?,2,3],f32>
!state = !torch.vtensor<[1,2,4],f32>
!input = !torch.vtensor<[12,3],f32>
!hidden = !torch.vtensor<[12,4],f32>
!list = !torch.list<vtensor>

// CHECK-LABEL: @only_the_product_with_the_state_is_in_the_loop
// CHECK:         linalg.matmul ins(%{{.*}} : tensor<?x3xf32>, tensor<3x12xf32>)
// CHECK:         scf.for
// CHECK:           linalg.matmul ins(%{{.*}} : tensor<2x4xf32>, tensor<4x12xf32>)
// CHECK-NOT:       linalg.matmul
// CHECK:           tensor.insert_slice {{.*}} : tensor<1x2x4xf32> into tensor<?x2x4xf32>
// CHECK-NEXT:      scf.yield
func.func @only_the_product_with_the_state_is_in_the_loop(%x: !steps, %h: !state, %w: !input, %u: !hidden) -> !any {
  %no = torch.constant.bool false
  %one = torch.constant.int 1
  %zero = torch.constant.float 0.0
  %params = torch.prim.ListConstruct %w, %u : (!input, !hidden) -> !list
  %y:2 = torch.aten.gru.input %x, %h, %params, %no, %one, %zero, %no, %no, %no : !steps, !state, !list,
      !torch.bool, !torch.int, !torch.float, !torch.bool, !torch.bool, !torch.bool -> !any, !any
  return %y#0 : !any
}

// -----

!any = !torch.vtensor
!t = !torch.vtensor<[1,2,2],f32>
!list = !torch.list<vtensor>

func.func @too_few_weights(%x: !t) -> !any {
  %no = torch.constant.bool false
  %one = torch.constant.int 1
  %zero = torch.constant.float 0.0
  %params = torch.prim.ListConstruct %x : (!t) -> !list
  // expected-error @+1 {{`params` must hold 2 tensors, not 1}}
  %y:2 = torch.aten.gru.input %x, %x, %params, %no, %one, %zero, %no, %no, %no : !t, !t, !list,
      !torch.bool, !torch.int, !torch.float, !torch.bool, !torch.bool, !torch.bool -> !any, !any
  return %y#0 : !any
}
