// RUN: tallow-opt %s -split-input-file -verify-diagnostics --torch-verify-backend-contract-no-decompositions --torch-verify-linalg-on-tensors-backend-contract

// expected-error @+1 {{the backend contract needs value semantics}}
func.func @mutable(%x: !torch.tensor<[3],f32>) {
  return
}

// -----

func.func @untyped(%x: !torch.vtensor<[3],f32>) {
  // expected-error @+1 {{aten.neg: the backend contract needs a known rank and dtype}}
  %y = torch.aten.neg %x : !torch.vtensor<[3],f32> -> !torch.vtensor<[3],unk>
  return
}

// -----

func.func @unknown() {
  // expected-error @+1 {{the unknown operator "torch.mine.log"}}
  torch.operator "torch.mine.log"() : () -> ()
  return
}

// -----

func.func @buffers() {
  // expected-error @+1 {{memref.alloc: linalg on tensors has no place for this op}}
  %x = memref.alloc() : memref<3xf32>
  return
}
