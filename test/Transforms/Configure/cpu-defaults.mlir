// Each kernel gets a config that suits its shapes and the target.
// DEFINE: %{kernels} = tallow-opt %s --convert-torch-to-upstream --tallow-cpu-kernels-pipeline
// RUN: %{kernels}=target=avx2 | sed 's/ : i64//g' | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: %{kernels}=target=avx512 | sed 's/ : i64//g' | FileCheck %s --check-prefixes=CHECK,AVX512
// RUN: %{kernels}=target=neon | sed 's/ : i64//g' | FileCheck %s --check-prefixes=CHECK,NEON
// A second run changes nothing.
// RUN: %{kernels} -o %t && tallow-opt %t --tallow-configure-kernels | diff %t -

!w = !torch.vtensor<[512,192],f32>
// A small weight is packed by scalar code, which is quick to compile.
// CHECK:  tallow.config = {kind = "pack", lanes = 1, task_vectors = {{.*}}, transpose_block = 32}
// AVX2:   tallow.config = {kc = 256, kind = "contraction", mc = 132, mr = 6, nc = 16, nr = 16}
// AVX512: tallow.config = {kc = 256, kind = "contraction", mc = 136, mr = 8, nc = 48, nr = 48, prefetch = 512}
// NEON:   tallow.config = {kc = 256, kind = "contraction", mc = 135, mr = 5, nc = 16, nr = 16}
func.func @gemm(%x: !torch.vtensor<[60,512],f32>) -> !torch.vtensor<[60,192],f32> {
  %w = torch.vtensor.literal(dense_resource<w> : tensor<512x192xf32>) : !w
  %y = torch.aten.mm %x, %w : !torch.vtensor<[60,512],f32>, !w -> !torch.vtensor<[60,192],f32>
  return %y : !torch.vtensor<[60,192],f32>
}

// One row reads two panels side by side.
// CHECK-NOT: kind = "pack"
// CHECK:     tallow.config = {kc = 256, kind = "contraction", mc = {{.*}}, mr = 1, nc = 32, nr = 32, prefetch = 2048}
func.func @gemv(%x: !torch.vtensor<[1,512],f32>) -> !torch.vtensor<[1,192],f32> {
  %w = torch.vtensor.literal(dense_resource<w> : tensor<512x192xf32>) : !w
  %y = torch.aten.mm %x, %w : !torch.vtensor<[1,512],f32>, !w -> !torch.vtensor<[1,192],f32>
  return %y : !torch.vtensor<[1,192],f32>
}

!qkv = !torch.vtensor<[2,96,32],f32>
// AVX2: tallow.config = {kc = 32, kind = "attention", mc = 48, mr = 6, nc = 96, nr = 16, pv_kc = 96, pv_mr = 6, pv_nr = 16}
func.func @attention(%q: !qkv, %k: !qkv, %v: !qkv) -> !qkv {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %no = torch.constant.bool false
  %y = torch.aten.scaled_dot_product_attention %q, %k, %v, %none, %zero, %no, %none, %no
      : !qkv, !qkv, !qkv, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> !qkv
  return %y : !qkv
}

// CHECK: tallow.config = {kind = "rows"}
func.func @softmax(%x: !qkv) -> !qkv {
  %none = torch.constant.none
  %last = torch.constant.int -1
  %y = torch.aten.softmax.int %x, %last, %none : !qkv, !torch.int, !torch.none -> !qkv
  return %y : !qkv
}
