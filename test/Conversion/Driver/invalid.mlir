// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline --verify-diagnostics

!any = !torch.vtensor
!list = !torch.list<int>
!flags = !torch.vtensor<[4],i1>
!matrix = !torch.vtensor<[2,3],f32>

func.func @a_contradicted_type_gives_the_expected_one(%x: !flags) -> !torch.vtensor<[],i1> {
  %none = torch.constant.none
  // expected-error @+1 {{aten.sum: the declared type is !torch.vtensor<[],i1>, but PyTorch's rules give !torch.vtensor<[],si64>}}
  %0 = torch.aten.sum %x, %none : !flags, !torch.none -> !torch.vtensor<[],i1>
  return %0 : !torch.vtensor<[],i1>
}

func.func @every_fault_is_reported_once(%x: !matrix) -> !any {
  // expected-error @+1 {{custom.first: this op is not supported}}
  %0 = torch.operator "torch.custom.first"(%x) : (!matrix) -> !matrix
  // expected-error @+1 {{aten.mm: the inner sizes of the product must match, but 3 != 2}}
  %1 = torch.aten.mm %0, %0 : !matrix, !matrix -> !any
  %2 = torch.aten.exp %1 : !any -> !any
  // expected-error @+1 {{custom.second: this op is not supported}}
  %3 = torch.operator "torch.custom.second"(%2) : (!any) -> !any
  return %3 : !any
}

// expected-error @+1 {{argument 0: a value of type !torch.vtensor cannot be converted}}
func.func @an_argument_needs_a_rank_and_a_dtype(%x: !any) -> !any {
  return %x : !any
}

func.func @what_eager_rejects_is_refused(%x: !matrix, %flags: !flags, %dim: !torch.int) {
  %one = torch.constant.int 1
  %four = torch.constant.int 4
  %big = torch.constant.float 1.0e300
  %text = torch.constant.str "fast"
  %fours = torch.prim.ListConstruct %four : (!torch.int) -> !list
  %ones = torch.prim.ListConstruct %one, %one : (!torch.int, !torch.int) -> !list
  // expected-error @+1 {{sizes that broadcast must be equal or 1, but 3 != 4}}
  %0 = torch.aten.mul.Tensor %x, %flags : !matrix, !flags -> !any
  // expected-error @+1 {{aten.neg: it does not take bool tensors}}
  %1 = torch.aten.neg %flags : !flags -> !any
  // expected-error @+1 {{bools cannot be subtracted}}
  %2 = torch.aten.sub.Scalar %flags, %one, %one : !flags, !torch.int, !torch.int -> !any
  // expected-error @+1 {{dim 4 is outside the range [-3, 2]}}
  %3 = torch.aten.unsqueeze %x, %four : !matrix, !torch.int -> !any
  // expected-error @+1 {{`n` must be known at compile time}}
  %4 = torch.aten.mul.left_t %ones, %dim : !list, !torch.int -> !list
  // expected-error @+1 {{the new shape must have as many elements as the old, but 4 != 6}}
  %5 = torch.aten.view %x, %fours : !matrix, !list -> !any
  // expected-error @+1 {{dim 1 is given twice}}
  %6 = torch.aten.permute %x, %ones : !matrix, !list -> !any
  // expected-error @+1 {{the index must be in range, but 4 >= 3}}
  %7 = torch.aten.select.int %x, %one, %four : !matrix, !torch.int, !torch.int -> !any
  // expected-error @+1 {{1e+300 cannot be converted to float32 without overflow}}
  %8 = torch.aten.fill.Scalar %x, %big : !matrix, !torch.float -> !any
  // expected-error @+1 {{`approximate` must be one of none|tanh, not "fast"}}
  %9 = torch.aten.gelu %x, %text : !matrix, !torch.str -> !any
  return
}

func.func @view_that_no_size_satisfies(%x: !torch.vtensor<[?,3],f32>) -> !torch.vtensor {
  %sizes = torch.prim.ListConstruct : () -> !torch.list<int>
  // expected-error @below {{a tensor<?x3xf32> can never have the shape [1, 1]}}
  %0 = torch.aten.view %x, %sizes : !torch.vtensor<[?,3],f32>, !torch.list<int> -> !torch.vtensor
  return %0 : !torch.vtensor
}

// -----

func.func @onnx_does_not_truncate_a_float(%x: !torch.vtensor<[3],f32>)
    attributes {torch.onnx_meta.opset_version = 19 : si64} {
  %none = torch.constant.none
  // expected-error @+1 {{the declared type is !torch.vtensor<[],si64>}}
  %0 = torch.aten.sum %x, %none : !torch.vtensor<[3],f32>, !torch.none -> !torch.vtensor<[],si64>
  return
}
