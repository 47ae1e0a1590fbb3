// A matmul with few rows reads its weights in whole chunks, and decodes them in registers.
// RUN: tallow-opt %s --convert-torch-to-upstream --tallow-gpu-kernels-pipeline -o %t
// RUN: tallow-opt %t --tallow-configure-kernels=target=cuda | sed 's/ : i64//g' | FileCheck %s --check-prefix=CONFIG
// RUN: tallow-opt %t --tallow-nvvm-codegen --cse | FileCheck %s --check-prefix=NVVM
// RUN: tallow-opt %t --tallow-spirv-codegen --cse | FileCheck %s --check-prefix=SPIRV

// CONFIG: {gemv_group_order = "adjacent", gemv_group_size = 128, gemv_kr = 8, gemv_mr = 1, gemv_nr = 4, kind = "gemv"}
// NVVM-LABEL:    llvm.func @contraction_0(
// NVVM:          scf.for
// NVVM-COUNT-5:  llvm.load {{.*}}invariant {alignment = 16 : i64} : !llvm.ptr<1> -> vector<4xi32>
// NVVM-NOT:      llvm.load
// NVVM:          scf.yield
// SPIRV-LABEL:   func.func @contraction_0(
// SPIRV:         scf.for
// SPIRV-COUNT-5: spirv.Load "PhysicalStorageBuffer" {{.*}} ["Aligned", 16] : vector<4xi32>
// SPIRV-NOT:     spirv.Load
// SPIRV:         scf.yield
func.func @one_row(%x: !torch.vtensor<[1,2048],f16>, %w: !torch.vtensor<[2048,2048],f16>) -> !torch.vtensor<[1,2048],f16> {
  %none = torch.constant.none
  %y = torch.aten.linear %x, %w, %none : !torch.vtensor<[1,2048],f16>, !torch.vtensor<[2048,2048],f16>, !torch.none -> !torch.vtensor<[1,2048],f16>
  return %y : !torch.vtensor<[1,2048],f16>
}

// CONFIG: {gemv_group_order = "interleaved", gemv_group_size = 32, gemv_kr = 8, gemv_mr = 2, gemv_nr = 8, kind = "gemv"}
func.func @columns_are_contiguous(%x: !torch.vtensor<[2,2048],f16>, %w: !torch.vtensor<[2048,1024],f16>) -> !torch.vtensor<[2,1024],f16> {
  %y = torch.aten.mm %x, %w : !torch.vtensor<[2,2048],f16>, !torch.vtensor<[2048,1024],f16> -> !torch.vtensor<[2,1024],f16>
  return %y : !torch.vtensor<[2,1024],f16>
}

// Both kinds are emitted. No code of the GEMV is converted by an instruction, nor scaled alone.
// CONFIG: {gemv_group_order = "adjacent", gemv_group_size = 128, gemv_kr = 16, gemv_m = 8, gemv_mr = 1, gemv_nr = 8, instruction = "fma", {{.*}}kind = "contraction"
// NVVM-LABEL:   llvm.func @contraction_{{[0-9]+}}_gemv(
// NVVM-NOT:     arith.sitofp
// NVVM-COUNT-8: llvm.load {{.*}} -> vector<2xi32>
// NVVM-NOT:     arith.sitofp
// NVVM:         llvm.func @contraction_{{[0-9]+}}(
!codes = !torch.vtensor<[2048,2048],si8>
!scales = !torch.vtensor<[2048,64],f16>
!weight = !torch.vtensor<[2048,2048],f32>
!rows = !torch.vtensor<[?,2048],f32>
func.func @int4(%x: !rows) -> !rows {
  %codes = torch.vtensor.literal(dense_resource<codes> : tensor<2048x2048xsi8>) : !codes
  %scales = torch.vtensor.literal(dense_resource<scales> : tensor<2048x64xf16>) : !scales
  %none = torch.constant.none
  %one = torch.constant.int 1
  %group = torch.constant.int 32
  %least = torch.constant.int -8
  %most = torch.constant.int 7
  %f32 = torch.constant.int 6
  %block = torch.prim.ListConstruct %one, %group : (!torch.int, !torch.int) -> !torch.list<int>
  %w = torch.tallow.dequantize %codes, %scales, %none, %none, %block, %least, %most, %f32 : !codes, !scales, !torch.none, !torch.none, !torch.list<int>, !torch.int, !torch.int, !torch.int -> !weight
  %y = torch.aten.linear %x, %w, %none : !rows, !weight, !torch.none -> !rows
  return %y : !rows
}

// Sums of integers get the same two kinds.
// CONFIG: {gemv_group_order = "interleaved", {{.*}}gemv_m = 8, gemv_mr = 1, gemv_nr = 16, instruction = "fma", {{.*}}kind = "contraction"
func.func @integers(%x: !torch.vtensor<[?,2048],si8>, %w: !codes) -> !torch.vtensor<[?,2048],si32> {
  %y = torch.aten._int_mm %x, %w : !torch.vtensor<[?,2048],si8>, !codes -> !torch.vtensor<[?,2048],si32>
  return %y : !torch.vtensor<[?,2048],si32>
}
