// RUN: tallow-opt %s --tallow-hoist-constants --split-input-file | FileCheck %s

// CHECK:      func.func private @f.prepare(%[[W:.*]]: tensor<4xf32> {tallow.name = "layer.weight"})
// CHECK-NEXT:   %[[FOLDED:.*]] = math.exp %[[W]]
// CHECK-NEXT:   return %[[FOLDED]]
// CHECK:      func.func @f(%[[X:.*]]: tensor<4xf32> {tallow.name = "x"},
// CHECK-SAME:     %[[C:.*]]: tensor<4xf32> {tallow.constants = array<i64: 0>})
// CHECK-SAME:     tallow.prepare = @f.prepare
// CHECK-NEXT:   arith.mulf %[[X]], %[[C]]
func.func @f(%x: tensor<4xf32> {tallow.name = "x"}) -> tensor<4xf32> {
  %w = arith.constant dense_resource<layer.weight> : tensor<4xf32>
  %folded = math.exp %w : tensor<4xf32>
  %y = arith.mulf %x, %folded : tensor<4xf32>
  return %y : tensor<4xf32>
}

// -----

// CHECK-NOT: prepare
// CHECK:     func.func @literals_and_scalars_stay(
// CHECK:       arith.constant dense<[1, 2]>
// CHECK:       arith.muli
func.func @literals_and_scalars_stay(%i: index) -> (i32, index) {
  %table = arith.constant dense<[1, 2]> : tensor<2xi32>
  %c3 = arith.constant 3 : index
  %nine = arith.muli %c3, %c3 : index
  %v = tensor.extract %table[%i] : tensor<2xi32>
  return %v, %nine : i32, index
}

// -----

// CHECK: func.func private @a_weight_in_a_branch.prepare({{.*}}{tallow.name = "w"})
// CHECK: func.func @a_weight_in_a_branch({{.*}} %[[W:[^:]*]]: tensor<4xf32> {tallow.constants = array<i64: 0>})
// CHECK:   scf.yield %[[W]]
func.func @a_weight_in_a_branch(%c: i1, %x: tensor<4xf32>) -> tensor<4xf32> {
  %y = scf.if %c -> tensor<4xf32> {
    %w = arith.constant dense_resource<w> : tensor<4xf32>
    scf.yield %w : tensor<4xf32>
  } else {
    scf.yield %x : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}

// -----

// CHECK:     func.func private @work_on_a_weight_in_a_loop.prepare
// CHECK:       %[[TWO:.*]] = arith.constant dense<2.0
// CHECK:       arith.mulf %{{.*}}, %[[TWO]]
// CHECK:     func.func @work_on_a_weight_in_a_loop({{.*}} %[[C:[^:]*]]: tensor<4xf32> {tallow.constants = array<i64: 0>})
// CHECK-NOT:   arith.mulf
// CHECK:       arith.addf %{{.*}}, %[[C]]
func.func @work_on_a_weight_in_a_loop(%n: index, %x: tensor<4xf32>) -> tensor<4xf32> {
  %w = arith.constant dense_resource<w> : tensor<4xf32>
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c1 to %n step %c1 iter_args(%sum = %x) -> tensor<4xf32> {
    %two = arith.constant dense<2.0> : tensor<4xf32>
    %twice = arith.mulf %w, %two : tensor<4xf32>
    %next = arith.addf %sum, %twice : tensor<4xf32>
    scf.yield %next : tensor<4xf32>
  }
  return %y : tensor<4xf32>
}

// -----

// CHECK: func.func @work_behind_a_check_stays_in_its_branch(
// CHECK:   scf.if
// CHECK:     cf.assert
// CHECK:     tensor.extract
func.func @work_behind_a_check_stays_in_its_branch(%c: i1, %x: f32) -> f32 {
  %w = arith.constant dense_resource<w> : tensor<4xf32>
  %y = scf.if %c -> f32 {
    %c9 = arith.constant 9 : index
    %false = arith.constant false
    cf.assert %false, "the index is out of range"
    %element = tensor.extract %w[%c9] : tensor<4xf32>
    scf.yield %element : f32
  } else {
    scf.yield %x : f32
  }
  return %y : f32
}

// -----

// CHECK:      func.func private @module.prepare(%[[W:[^:]*]]: tensor<4xf32> {tallow.name = "w"}, %[[V:[^:]*]]: tensor<4xf32> {tallow.name = "v"})
// CHECK-NEXT:   %[[SHARED:.*]] = math.exp %[[W]]
// CHECK-NEXT:   %[[OWN:.*]] = math.exp %[[V]]
// CHECK-NEXT:   return %[[SHARED]], %[[OWN]]
// CHECK:      func.func @functions_share_equal_work({{.*}}{tallow.constants = array<i64: 0>})
// CHECK:      func.func @second({{.*}}{tallow.constants = array<i64: 1, 0>}
func.func @functions_share_equal_work() -> tensor<4xf32> {
  %w = arith.constant dense_resource<w> : tensor<4xf32>
  %shared = math.exp %w : tensor<4xf32>
  return %shared : tensor<4xf32>
}
func.func @second() -> (tensor<4xf32>, tensor<4xf32>) {
  %v = arith.constant dense_resource<v> : tensor<4xf32>
  %w = arith.constant dense_resource<w> : tensor<4xf32>
  %own = math.exp %v : tensor<4xf32>
  %shared = math.exp %w : tensor<4xf32>
  return %own, %shared : tensor<4xf32>, tensor<4xf32>
}

// -----

// CHECK:     func.func private @module.prepare
// CHECK:       arith.subf
// CHECK:       arith.subf
// CHECK-NOT:   arith.subf
// CHECK:     func.func @regions_are_compared_too({{.*}} array<i64: 0>
// CHECK:     func.func @with_other_operands({{.*}} array<i64: 1>
// CHECK:     func.func @with_the_same({{.*}} array<i64: 0>
func.func @regions_are_compared_too() -> tensor<4xf32> {
  %w = arith.constant dense_resource<w> : tensor<4xf32>
  %y = linalg.map ins(%w : tensor<4xf32>) outs(%w : tensor<4xf32>) (%a: f32, %unused: f32) {
    %e = math.exp %a : f32
    %d = arith.subf %a, %e : f32
    linalg.yield %d : f32
  }
  return %y : tensor<4xf32>
}
func.func @with_other_operands() -> tensor<4xf32> {
  %w = arith.constant dense_resource<w> : tensor<4xf32>
  %y = linalg.map ins(%w : tensor<4xf32>) outs(%w : tensor<4xf32>) (%a: f32, %unused: f32) {
    %e = math.exp %a : f32
    %d = arith.subf %e, %a : f32
    linalg.yield %d : f32
  }
  return %y : tensor<4xf32>
}
func.func @with_the_same() -> tensor<4xf32> {
  %w = arith.constant dense_resource<w> : tensor<4xf32>
  %y = linalg.map ins(%w : tensor<4xf32>) outs(%w : tensor<4xf32>) (%a: f32, %unused: f32) {
    %e = math.exp %a : f32
    %d = arith.subf %a, %e : f32
    linalg.yield %d : f32
  }
  return %y : tensor<4xf32>
}
