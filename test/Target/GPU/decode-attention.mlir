// Attention over a cache gets functions for few queries, which split the keys among workgroups.
// RUN: tallow-opt %s --convert-torch-to-upstream --tallow-gpu-kernels-pipeline -o %t
// RUN: tallow-opt %t --tallow-configure-kernels=target=vulkan | sed 's/ : i64//g' | FileCheck %s --check-prefix=CONFIG
// RUN: tallow-opt %t --tallow-spirv-codegen --cse | FileCheck %s
// RUN: sed -E '/@attention_.* attributes/s/attributes \{/&tallow.config = {gemv_nc = 48}, /' %t \
// RUN:   | not tallow-opt --tallow-configure-kernels=target=vulkan 2>&1 | FileCheck %s --check-prefix=BAD

// The three heads that share keys are one workgroup's rows.
// CONFIG: {cooperative_matrices = "preferred", gemv_m = 4, gemv_mr = 3, gemv_nc = 64, {{.*}}kind = "attention"
// BAD: 'gemv_nc' a power of two

// A block outside the rows' range of keys is skipped. The others read the cache in whole chunks.
// CHECK-LABEL: func.func @attention_{{[0-9]+}}_decode_attention(
// CHECK:       scf.if
// CHECK-NOT:   spirv.Load "PhysicalStorageBuffer" {{.*}} : i16
// CHECK:       ["Aligned", 16] : vector<4xi32>
// CHECK-NOT:   spirv.Load "PhysicalStorageBuffer" {{.*}} : i16
// CHECK:       math.exp
// CHECK-NOT:   spirv.Load "PhysicalStorageBuffer" {{.*}} : i16
// CHECK:       ["Aligned", 16] : vector<4xi32>
// CHECK-NOT:   spirv.Load "PhysicalStorageBuffer" {{.*}} : i16
// CHECK:       func.func @attention_{{[0-9]+}}_decode_attention_phase_1(
// CHECK:       func.func @attention_{{[0-9]+}}(

// A write to the cache needs no phases to settle which thread's element stays.
// CHECK:       func.func @loops_0(
// CHECK-NOT:   @loops_0_phase

!keys = !torch.vtensor<[4,2,256,64,16],f16>
!values = !torch.vtensor<[4,2,4,4096,16],f16>
!query = !torch.vtensor<[?,6,?,64],f16>
!rows = !torch.vtensor<[?],si64>
func.func @step(%query: !query, %keys: !keys, %values: !values, %slots: !rows, %lengths: !rows,
    %length: !torch.int) -> !query {
  %masks = torch.prim.ListConstruct : () -> !torch.list<vtensor>
  %width = torch.constant.int 64
  %true = torch.constant.bool true
  %scale = torch.constant.float 0.125
  %none = torch.constant.none
  %0 = torch.tallow.cached_attention %query, %keys, %values, %slots, %lengths, %masks, %length,
      %width, %true, %scale, %none : !query, !keys, !values, !rows, !rows, !torch.list<vtensor>,
      !torch.int, !torch.int, !torch.bool, !torch.float, !torch.none -> !query
  return %0 : !query
}

!added = !torch.vtensor<[?,2,?,64],f16>
func.func @write(%values: !values, %added: !added, %slots: !rows, %lengths: !rows) -> !values {
  %dim = torch.constant.int 3
  %0 = torch.tallow.cache_write %values, %added, %slots, %lengths, %dim : !values, !added, !rows,
      !rows, !torch.int -> !values
  return %0 : !values
}
