// IR in the shape that torch-mlir's importer gives it, under torch-mlir's command lines.
// RUN: tallow-opt %s -pass-pipeline='builtin.module(torch-backend-to-linalg-on-tensors-backend-pipeline)' | FileCheck %s --implicit-check-not=torch
// RUN: tallow-opt %s -pass-pipeline='builtin.module(torchdynamo-export-to-torch-backend-pipeline{backend-legal-ops=aten.a,aten.b extra-library=},torch-backend-to-linalg-on-tensors-backend-pipeline{allow-non-finites=True})' | FileCheck %s --implicit-check-not=torch
// RUN: tallow-opt %s -pass-pipeline='builtin.module(func.func(convert-torch-to-linalg,convert-torch-to-scf,convert-torch-to-arith,convert-torch-to-tensor),torch-func-backend-type-conversion,func.func(torch-finalizing-backend-type-conversion))' | FileCheck %s --implicit-check-not=torch
// RUN: mlir-opt %s --load-dialect-plugin=%plugin --load-pass-plugin=%plugin -pass-pipeline='builtin.module(torch-backend-to-linalg-on-tensors-backend-pipeline)' | FileCheck %s --implicit-check-not=torch
// RUN: not tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline=speed=3 2>&1 | FileCheck %s --check-prefix=OPTION

// OPTION: no such option{{:?}} speed

// CHECK-LABEL: @main(%arg0: tensor<?x2xi64>) -> tensor<?x2xi64>
// CHECK-DAG: arith.constant dense_resource<scale> : tensor<2xi64>
// CHECK-DAG: cf.assert {{.*}} at most 64
// CHECK: arith.muli
func.func @main(%arg0: !torch.vtensor<[?,2],si64>) -> !torch.vtensor<[?,2],si64> {
  %0 = torch.symbolic_int "s77" {min_val = 0, max_val = 64} : !torch.int
  torch.bind_symbolic_shape %arg0, [%0], affine_map<()[s0] -> (s0, 2)> : !torch.vtensor<[?,2],si64>
  %1 = torch.vtensor.literal(dense_resource<scale> : tensor<2xsi64>) : !torch.vtensor<[2],si64>
  %2 = torch.aten.mul.Tensor %arg0, %1 : !torch.vtensor<[?,2],si64>, !torch.vtensor<[2],si64> -> !torch.vtensor<[?,2],si64>
  torch.bind_symbolic_shape %2, [%0], affine_map<()[s0] -> (s0, 2)> : !torch.vtensor<[?,2],si64>
  return %2 : !torch.vtensor<[?,2],si64>
}

// CHECK-LABEL: @between_casts(%arg0: tensor<3xf32>, %arg1: f64) -> tensor<3xf32>
// CHECK: arith.mulf
func.func @between_casts(%arg0: tensor<3xf32>, %arg1: f64) -> tensor<3xf32> {
  %0 = torch_c.from_builtin_tensor %arg0 : tensor<3xf32> -> !torch.vtensor<[3],f32>
  %1 = torch_c.from_f64 %arg1
  %2 = torch.operator "torch.aten.mul.Scalar"(%0, %1) : (!torch.vtensor<[3],f32>, !torch.float) -> !torch.vtensor<[3],f32>
  %3 = torch_c.to_builtin_tensor %2 : !torch.vtensor<[3],f32> -> tensor<3xf32>
  return %3 : tensor<3xf32>
}

// CHECK: scale: "0x0800000002000000000000000300000000000000"
{-#
  dialect_resources: {
    builtin: {
      scale: "0x0800000002000000000000000300000000000000"
    }
  }
#-}
