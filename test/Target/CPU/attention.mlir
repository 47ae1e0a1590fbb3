// RUN: tallow-opt %s --split-input-file --convert-torch-to-upstream \
// RUN:   --tallow-cpu-kernels-pipeline=target=avx2 --tallow-cpu-codegen | FileCheck %s

// One loop repeats the task, and one trims each block of keys.
// CHECK-LABEL:   llvm.func {{.*}}@kernel.attention
// CHECK-COUNT-2:   scf.while
// CHECK:           math.fma
!qkv = !torch.vtensor<[2,512,32],f32>
!mask = !torch.vtensor<[512,512],i1>
func.func @looks_for_hidden_keys(%q: !qkv, %k: !qkv, %v: !qkv, %mask: !mask) -> !qkv {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %no = torch.constant.bool false
  %y = torch.aten.scaled_dot_product_attention %q, %k, %v, %mask, %zero, %no, %none, %no
      : !qkv, !qkv, !qkv, !mask, !torch.float, !torch.bool, !torch.none, !torch.bool -> !qkv
  return %y : !qkv
}

// -----

// CHECK-LABEL: llvm.func {{.*}}@kernel.attention
// CHECK-NOT:     scf.while
!qkv = !torch.vtensor<[2,512,32],f32>
func.func @has_no_mask_to_look_at(%q: !qkv, %k: !qkv, %v: !qkv) -> !qkv {
  %none = torch.constant.none
  %zero = torch.constant.float 0.0
  %no = torch.constant.bool false
  %y = torch.aten.scaled_dot_product_attention %q, %k, %v, %none, %zero, %no, %none, %no
      : !qkv, !qkv, !qkv, !torch.none, !torch.float, !torch.bool, !torch.none, !torch.bool -> !qkv
  return %y : !qkv
}
