// RUN: tallow-opt %s --convert-torch-to-scf --split-input-file --verify-diagnostics

func.func @branches_of_two_ranks(%flag: !torch.bool, %x: !torch.vtensor<[2],f32>, %y: !torch.vtensor<[],f32>) {
  // expected-error @below {{the branches must agree on rank and dtype, but give float32 [2] and float32 []}}
  %0 = torch.prim.If %flag -> (!torch.vtensor) {
    torch.prim.If.yield %x : !torch.vtensor<[2],f32>
  } else {
    torch.prim.If.yield %y : !torch.vtensor<[],f32>
  }
  return
}

// -----

func.func @loop_that_changes_a_dtype(%n: !torch.int, %flag: !torch.bool, %x: !torch.vtensor<[2],f32>, %y: !torch.vtensor<[2],si64>) {
  // expected-error @below {{!torch.vtensor<[2],si64>}}
  %0 = torch.prim.Loop %n, %flag, init(%x) {
  ^bb0(%i: !torch.int, %carried: !torch.vtensor):
    torch.prim.Loop.condition %flag, iter(%y : !torch.vtensor<[2],si64>)
  } : (!torch.int, !torch.bool, !torch.vtensor<[2],f32>) -> !torch.vtensor
  return
}

// -----

func.func @branch_that_yields_text(%flag: !torch.bool) {
  %text = torch.constant.str "text"
  %other = torch.constant.str "other"
  // expected-error @below {{the branches must agree on each type, string and length of a list}}
  %0 = torch.prim.If %flag -> (!torch.str) {
    torch.prim.If.yield %text : !torch.str
  } else {
    torch.prim.If.yield %other : !torch.str
  }
  return
}
