// Each op is checked against its PyTorch schema.
// RUN: tallow-opt %s --split-input-file --verify-diagnostics

func.func @missing_operand(%x: !torch.vtensor) {
  // expected-error @below {{'torch.aten.add.Tensor' op expects 3 operands (Tensor self, Tensor other, Scalar alpha=1), but has 2}}
  %0 = torch.aten.add.Tensor %x, %x : !torch.vtensor, !torch.vtensor -> !torch.vtensor
  return
}

// -----

func.func @missing_type(%x: !torch.vtensor) {
  // expected-error @below {{has 2 operand(s) but 1 operand type(s)}}
  %0 = torch.aten.mm %x, %x : !torch.vtensor -> !torch.vtensor
  return
}

// -----

func.func @scalar_for_tensor(%x: !torch.vtensor, %n: !torch.int) {
  // expected-error @below {{operand 'other' must be Tensor, but is !torch.int}}
  %0 = torch.aten.mul.Tensor %x, %n : !torch.vtensor, !torch.int -> !torch.vtensor
  return
}

// -----

func.func @builtin_tensor(%x: tensor<f32>) {
  // expected-error @below {{operand 'self' must be Tensor, but is tensor<f32>}}
  %0 = torch.aten.tanh %x : tensor<f32> -> !torch.vtensor
  return
}

// -----

func.func @none_for_required(%x: !torch.vtensor, %none: !torch.none) {
  // expected-error @below {{operand 'dim' must be int, but is !torch.none}}
  %0 = torch.aten.unsqueeze %x, %none : !torch.vtensor, !torch.none -> !torch.vtensor
  return
}

// -----

func.func @list_element(%x: !torch.vtensor, %sizes: !torch.list<float>) {
  // expected-error @below {{operand 'size' must be SymInt[], but is !torch.list<float>}}
  %0 = torch.aten.view %x, %sizes : !torch.vtensor, !torch.list<float> -> !torch.vtensor
  return
}

// -----

func.func @optional_elements(%n: !torch.int, %list: !torch.list<optional<vtensor>>) {
  // expected-error @below {{operand 'tensors' must be Tensor[], but is !torch.list<optional<vtensor>>}}
  %0 = torch.aten.cat %list, %n : !torch.list<optional<vtensor>>, !torch.int -> !torch.vtensor
  return
}

// -----

func.func @result_kind(%x: !torch.vtensor) {
  // expected-error @below {{result #0 must be int, but is !torch.float}}
  %0 = torch.aten.dim %x : !torch.vtensor -> !torch.float
  return
}

// -----

func.func @result_count(%x: !torch.vtensor) {
  // expected-error @below {{expects 1 result (Tensor), but has 2}}
  %0:2 = torch.aten.tanh %x : !torch.vtensor -> !torch.vtensor, !torch.vtensor
  return
}

// -----

func.func @region(%x: !torch.vtensor) {
  // expected-error @below {{expects 0 region(s), but has 1}}
  %0 = "torch.aten.tanh"(%x) ({}) : (!torch.vtensor) -> !torch.vtensor
  return
}

// -----

func.func @operator_with_a_schema(%n: !torch.int) {
  // expected-error @below {{operand 'self' must be Tensor, but is !torch.int}}
  %0 = torch.operator "torch.aten.tanh"(%n) : (!torch.int) -> !torch.vtensor
  return
}

// -----

func.func @unknown_op(%x: !torch.vtensor) {
  // expected-error @below {{custom op 'torch.aten.no_such_op' is unknown}}
  %0 = torch.aten.no_such_op %x : !torch.vtensor -> !torch.vtensor
  return
}
