// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | FileCheck %s
// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline=allow-non-finites=false | FileCheck %s --check-prefix=FINITE --implicit-check-not=0xFF800000

// CHECK: arith.constant 0xFF800000 : f32
// FINITE: arith.constant -3.40282347E+38 : f32
func.func @greatest(%x: !torch.vtensor<[8],f32>) -> !torch.vtensor<[],f32> {
  %y = torch.aten.max %x : !torch.vtensor<[8],f32> -> !torch.vtensor<[],f32>
  return %y : !torch.vtensor<[],f32>
}
