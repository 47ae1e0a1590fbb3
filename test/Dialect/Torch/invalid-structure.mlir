// The rules of constants, lists, control flow and casts.
// RUN: tallow-opt %s --split-input-file --verify-diagnostics

func.func @constant_attribute() {
  // expected-error @below {{attribute 'value' must be an i64}}
  %0 = "torch.constant.int"() {value = 1.0} : () -> !torch.int
  return
}

// -----

func.func @constant_type() {
  // expected-error @below {{cannot give !torch.int}}
  %0 = "torch.constant.number"() {value = 1} : () -> !torch.int
  return
}

// -----

func.func @literal_shape() {
  // expected-error @below {{holds tensor<3xf32>, so it cannot give !torch.vtensor<[2],f32>}}
  %0 = torch.vtensor.literal(dense<0.0> : tensor<3xf32>) : !torch.vtensor<[2],f32>
  return
}

// -----

func.func @literal_dtype() {
  // expected-error @below {{holds tensor<2xf64>, so it cannot give !torch.vtensor<[2],f32>}}
  %0 = torch.vtensor.literal(dense<0.0> : tensor<2xf64>) : !torch.vtensor<[2],f32>
  return
}

// -----

func.func @list_element(%n: !torch.int) {
  // expected-error @below {{element #0 is !torch.int, which does not fit !torch.float}}
  %0 = torch.prim.ListConstruct %n : (!torch.int) -> !torch.list<float>
  return
}

// -----

func.func @unpacked_element(%list: !torch.list<int>) {
  // expected-error @below {{result #0 is !torch.str, which does not fit !torch.int}}
  %0 = torch.prim.ListUnpack %list : !torch.list<int> -> !torch.str
  return
}

// -----

func.func @tuple_length(%n: !torch.int) {
  // expected-error @below {{expects 2 element(s), but has 1}}
  %0 = torch.prim.TupleConstruct %n : !torch.int -> !torch.tuple<int, int>
  return
}

// -----

func.func @unpacked_tuple(%n: !torch.int) {
  // expected-error @below {{expects a tuple, but has !torch.int}}
  %0 = torch.prim.TupleUnpack %n : !torch.int -> !torch.int
  return
}

// -----

func.func @branch_result(%flag: !torch.bool, %n: !torch.int) {
  // expected-error @below {{yielded value #0 is !torch.bool, which does not fit !torch.int}}
  %0 = torch.prim.If %flag -> (!torch.int) {
    torch.prim.If.yield %n : !torch.int
  } else {
    torch.prim.If.yield %flag : !torch.bool
  }
  return
}

// -----

func.func @empty_branch(%flag: !torch.bool) {
  // expected-error @below {{region #1 must have one block}}
  torch.prim.If %flag -> () {
    torch.prim.If.yield
  } else {
  }
  return
}

// -----

func.func @loop_counter(%flag: !torch.bool, %n: !torch.int) {
  // expected-error @below {{expects 1 block argument(s), but has 0}}
  torch.prim.Loop %n, %flag, init() {
    torch.prim.Loop.condition %flag, iter()
  } : (!torch.int, !torch.bool) -> ()
  return
}

// -----

func.func @loop_terminator(%flag: !torch.bool, %n: !torch.int) {
  // expected-error @below {{region #0 must end in torch.prim.Loop.condition}}
  torch.prim.Loop %n, %flag, init() {
  ^bb0(%i: !torch.int):
    torch.prim.If.yield
  } : (!torch.int, !torch.bool) -> ()
  return
}

// -----

func.func @stray_terminator() {
  // expected-error @below {{cannot end a region of func.func}}
  torch.prim.If.yield
  ^unreachable:
  return
}

// -----

func.func @derefine(%n: !torch.int) {
  // expected-error @below {{cannot turn !torch.int into !torch.optional<float>}}
  %0 = torch.derefine %n : !torch.int to !torch.optional<float>
  return
}

// -----

func.func @static_info_cast(%x: !torch.vtensor<[2],f32>) {
  // expected-error @below {{cannot turn !torch.vtensor<[2],f32> into !torch.vtensor<[3],f32>}}
  %0 = torch.tensor_static_info_cast %x : !torch.vtensor<[2],f32> to !torch.vtensor<[3],f32>
  return
}

// -----

func.func @builtin_cast(%x: !torch.vtensor<[2],f32>) {
  // expected-error @below {{cannot turn !torch.vtensor<[2],f32> into tensor<2xi32>}}
  %0 = torch_c.to_builtin_tensor %x : !torch.vtensor<[2],f32> -> tensor<2xi32>
  return
}

// -----

func.func @overwritten_value(%x: !torch.vtensor) {
  // expected-error @below {{cannot write !torch.vtensor into !torch.vtensor}}
  torch.overwrite.tensor.contents %x overwrites %x : !torch.vtensor, !torch.vtensor
  return
}

// -----

func.func @symbol_range() {
  // expected-error @below {{has the empty range from 3 to 2}}
  %0 = torch.symbolic_int "s0" {min_val = 3, max_val = 2} : !torch.int
  return
}

// -----

func.func @symbol_source(%x: !torch.vtensor, %n: !torch.int) {
  // expected-error @below {{symbol #0 must come from torch.symbolic_int}}
  torch.bind_symbolic_shape %x, [%n], affine_map<()[s0] -> (s0)> : !torch.vtensor
  return
}

// -----

func.func @symbolic_rank(%x: !torch.vtensor<[2],f32>) {
  // expected-error @below {{gives 2 size(s) for a tensor of rank 1}}
  torch.bind_symbolic_shape %x, [], affine_map<() -> (2, 2)> : !torch.vtensor<[2],f32>
  return
}

// -----

func.func @short_resource() {
  // expected-error @below {{needs 8 bytes for tensor<2xf32>, but resource 'short' has 4}}
  %0 = torch.vtensor.literal(dense_resource<short> : tensor<2xf32>) : !torch.vtensor<[2],f32>
  return
}
{-# dialect_resources: {builtin: {short: "0x040000000000803F"}} #-}

// -----

// expected-error @+1 {{whose objects and global slots are not supported: export the model}}
torch.global_slot "private" @steps : !torch.int
