// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline | mlir-opt | FileCheck %s
// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline \
// RUN:   --tallow-cpu-kernels-pipeline=target=avx2 | FileCheck %s --check-prefix=CPU

!keys = !torch.vtensor<[4,2,8,32,16],f16>
!values = !torch.vtensor<[4,2,2,128,16],f16>
!added = !torch.vtensor<[?,2,?,32],f16>
!query = !torch.vtensor<[?,6,?,32],f16>
!rows = !torch.vtensor<[?],si64>

// CPU-NOT: linalg.pack
// CPU: kind = "attention"{{.*}}split_k = 8
// CPU: tallow.batch_gather
// CPU: tallow.key_range
// CPU: tallow.batch_gather
// CPU-NOT: linalg.pack

// CHECK-LABEL: @attention_reads_the_panels_of_each_slot
// CHECK: %[[KEYS:.*]] = linalg.unpack %arg1 outer_dims_perm = [0, 1, 2, 3] inner_dims_pos = [2]
// CHECK: tallow.batch_gather
// CHECK: tensor.extract %[[KEYS]]
// CHECK: tallow.key_range
// CHECK: linalg.unpack %arg2 outer_dims_perm = [0, 1, 3, 2] inner_dims_pos = [3]
func.func @attention_reads_the_panels_of_each_slot(%query: !query, %keys: !keys, %values: !values,
    %slots: !rows, %lengths: !rows, %length: !torch.int) -> !query {
  %masks = torch.prim.ListConstruct : () -> !torch.list<vtensor>
  %width = torch.constant.int 32
  %true = torch.constant.bool true
  %scale = torch.constant.float 0.25
  %none = torch.constant.none
  %0 = torch.tallow.cached_attention %query, %keys, %values, %slots, %lengths, %masks, %length,
      %width, %true, %scale, %none : !query, !keys, !values, !rows, !rows, !torch.list<vtensor>,
      !torch.int, !torch.int, !torch.bool, !torch.float, !torch.none -> !query
  return %0 : !query
}

// CHECK-LABEL: @a_write_checks_its_slot_and_its_position
// CHECK: cf.assert {{.*}}index out of range for size 4"
// CHECK: cf.assert {{.*}}index out of range for size 128"
// CHECK: tensor.insert
func.func @a_write_checks_its_slot_and_its_position(%keys: !keys, %added: !added, %slots: !rows,
    %lengths: !rows) -> !keys {
  %dim = torch.constant.int 2
  %0 = torch.tallow.cache_write %keys, %added, %slots, %lengths, %dim
      : !keys, !added, !rows, !rows, !torch.int -> !keys
  return %0 : !keys
}
