// RUN: tallow-opt %s --split-input-file --verify-diagnostics --torch-prepare-conversion \
// RUN:   --torch-refine-types | FileCheck %s

!index = !torch.vtensor<[],si32>
!heads = !torch.vtensor<[2,4,?,8],f32>

// CHECK-LABEL: func @the_mask_is_inlined_on_whole_tensors
// CHECK:         %[[SCORES:.*]] = torch.aten.div.Scalar
// CHECK:         %[[SHOWN:.*]] = torch.aten.ge.Tensor {{.*}} -> !torch.vtensor<[?,?],i1>
// CHECK:         %[[MASKED:.*]] = torch.aten.where.ScalarOther %[[SHOWN]], %[[SCORES]]
// CHECK:         torch.aten._safe_softmax %[[MASKED]]
// CHECK-NOT:     torch.hop_flex_attention
func.func @the_mask_is_inlined_on_whole_tensors(%x: !heads) -> !heads {
  %none = torch.constant.none
  %no = torch.constant.bool false
  %y:3 = torch.hop_flex_attention %x, %x, %x, %none, %no, %no {mask_mod_fn = @causal}
      : !heads, !heads, !heads, !torch.none, !torch.bool, !torch.bool
      -> !heads, !torch.none, !torch.none
  return %y#0 : !heads
}

func.func private @causal(%b: !index, %h: !index, %q: !index, %k: !index) -> !torch.vtensor<[],i1> {
  %shown = torch.aten.ge.Tensor %q, %k : !index, !index -> !torch.vtensor<[],i1>
  return %shown : !torch.vtensor<[],i1>
}

// -----

!index = !torch.vtensor<[],si32>
!heads = !torch.vtensor<[2,4,6,8],f32>

func.func @a_reduction_would_mix_the_scores(%x: !heads) -> !heads {
  %none = torch.constant.none
  %no = torch.constant.bool false
  %y:3 = torch.hop_flex_attention %x, %x, %x, %none, %no, %no {mask_mod_fn = @mask}
      : !heads, !heads, !heads, !torch.none, !torch.bool, !torch.bool
      -> !heads, !torch.none, !torch.none
  return %y#0 : !heads
}

func.func private @mask(%b: !index, %h: !index, %q: !index, %k: !index) -> !torch.vtensor<[],i1> {
  // expected-error @+1 {{may apply only pointwise ops and indexing to their arguments}}
  %shown = torch.aten.any %q : !index -> !torch.vtensor<[],i1>
  return %shown : !torch.vtensor<[],i1>
}
