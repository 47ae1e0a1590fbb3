// RUN: tallow-opt %s --torch-backend-to-linalg-on-tensors-backend-pipeline --verify-diagnostics

!any = !torch.vtensor
!list = !torch.list<int>
!image = !torch.vtensor<[1,4,4],f32>
!index = !torch.vtensor<[2,1,1],si64>

func.func @windows_must_fit(%x: !image) {
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %five = torch.constant.int 5
  %false = torch.constant.bool false
  %zeros = torch.prim.ListConstruct %zero : (!torch.int) -> !list
  %ones = torch.prim.ListConstruct %one : (!torch.int) -> !list
  %fives = torch.prim.ListConstruct %five : (!torch.int) -> !list
  // expected-error @+1 {{the window must fit in the padded input}}
  %0 = torch.aten.max_pool2d %x, %fives, %ones, %zeros, %ones, %false : !image, !list, !list, !list, !list, !torch.bool -> !any
  // expected-error @+1 {{the padding must be at most half of the kernel size}}
  %1 = torch.aten.max_pool2d %x, %ones, %ones, %ones, %ones, %false : !image, !list, !list, !list, !list, !torch.bool -> !any
  // expected-error @+1 {{the stride must be positive}}
  %2 = torch.aten.max_pool2d %x, %ones, %zeros, %zeros, %ones, %false : !image, !list, !list, !list, !list, !torch.bool -> !any
  // expected-error @+1 {{the padding must be less than the size}}
  %3 = torch.aten.reflection_pad2d %x, %fives : !image, !list -> !any
  // expected-error @+1 {{the kernel must fit in the padded image}}
  %4 = torch.aten.im2col %x, %fives, %ones, %zeros, %ones : !image, !list, !list, !list, !list -> !any
  return
}

func.func @counts_must_be_in_range(%x: !image, %index: !index) {
  %one = torch.constant.int 1
  %five = torch.constant.int 5
  %true = torch.constant.bool true
  // expected-error @+1 {{`k` must be at most the size of the dim}}
  %0:2 = torch.aten.topk %x, %five, %one, %true, %true : !image, !torch.int, !torch.int, !torch.bool, !torch.bool -> !any, !any
  // expected-error @+1 {{`index` must be no larger than `self`}}
  %1 = torch.aten.scatter.value %x, %one, %index, %one : !image, !torch.int, !index, !torch.int -> !any
  return
}

func.func @a_storage_must_be_known_and_large_enough(%x: !image) {
  %none = torch.constant.none
  %five = torch.constant.int 5
  %fives = torch.prim.ListConstruct %five : (!torch.int) -> !list
  // expected-error @+1 {{the view must stay inside its storage}}
  %0 = torch.aten.as_strided %x, %fives, %fives, %none : !image, !list, !list, !torch.none -> !any
  %places = torch.aten.nonzero %x : !image -> !any
  // expected-error @+1 {{the result of aten.nonzero, whose layout is not known}}
  %1 = torch.aten.as_strided %places, %fives, %fives, %none : !any, !list, !list, !torch.none -> !any
  return
}

func.func private @a_private_function_has_no_seed(%x: !image) -> !image {
  %none = torch.constant.none
  // expected-error @+1 {{a private function cannot draw random numbers}}
  %0 = torch.aten.bernoulli %x, %none : !image, !torch.none -> !image
  return %0 : !image
}
