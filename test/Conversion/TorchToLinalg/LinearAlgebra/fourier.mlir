// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt --mlir-print-local-scope \
// RUN:   | FileCheck %s

!any = !torch.vtensor
!list = !torch.list<int>

// CHECK-LABEL: @a_real_transform_keeps_half_of_the_spectrum
// CHECK: scf.for {{.*}} -> (tensor<1x1x12x1xf32>)
// CHECK: return {{.*}} : tensor<7xcomplex<f32>>
func.func @a_real_transform_keeps_half_of_the_spectrum(%x: !torch.vtensor<[12],f32>) -> !any {
  %zero = torch.constant.int 0
  %true = torch.constant.bool true
  %dims = torch.prim.ListConstruct %zero : (!torch.int) -> !list
  %0 = torch.aten._fft_r2c %x, %dims, %zero, %true : !torch.vtensor<[12],f32>, !list, !torch.int, !torch.bool -> !any
  return %0 : !any
}

// CHECK-LABEL: @a_dynamic_length_chooses_its_radices_as_it_runs
// CHECK: scf.while {{.*}} : (tensor<?x?xf64>, tensor<?x?xf64>, index)
func.func @a_dynamic_length_chooses_its_radices_as_it_runs(%x: !torch.vtensor<[?],f32>) -> !any {
  %zero = torch.constant.int 0
  %true = torch.constant.bool true
  %dims = torch.prim.ListConstruct %zero : (!torch.int) -> !list
  %0 = torch.aten._fft_r2c %x, %dims, %zero, %true : !torch.vtensor<[?],f32>, !list, !torch.int, !torch.bool -> !any
  return %0 : !any
}
