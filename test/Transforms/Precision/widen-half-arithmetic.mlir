// RUN: tallow-opt %s --tallow-widen-half-arithmetic --split-input-file --verify-diagnostics | FileCheck %s
// RUN: tallow-opt %s --pass-pipeline='builtin.module(func.func(tallow-widen-half-arithmetic))' --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @a_chain_is_rounded_once
// CHECK:      %[[PRODUCT:.*]] = arith.mulf {{.*}} : f32
// CHECK-NEXT: %[[ROOT:.*]] = math.sqrt %[[PRODUCT]] : f32
// CHECK-NEXT: %[[RESULT:.*]] = arith.truncf %[[ROOT]] fastmath<contract> : f32 to f16
// CHECK-NEXT: return %[[RESULT]]
func.func @a_chain_is_rounded_once(%x: f16) -> f16 {
  %0 = arith.mulf %x, %x : f16
  %1 = math.sqrt %0 : f16
  return %1 : f16
}

// CHECK-LABEL: @casts_and_discontinuous_ops_see_rounded_values
// CHECK:      %[[SUM:.*]] = arith.truncf
// CHECK-NEXT: arith.extf %[[SUM]] : bf16 to f32
// CHECK-NEXT: %[[ROUNDED:.*]] = arith.extf %[[SUM]] : bf16 to f32
// CHECK-NEXT: math.floor %[[ROUNDED]] : f32
func.func @casts_and_discontinuous_ops_see_rounded_values(%x: bf16, %y: bf16) -> (f32, bf16) {
  %0 = arith.addf %x, %y : bf16
  %1 = arith.extf %0 : bf16 to f32
  %2 = math.floor %0 : bf16
  return %1, %2 : f32, bf16
}

// CHECK-LABEL: @moves_stay_narrow
// CHECK-NOT: f32
// CHECK: linalg.copy
// CHECK-NOT: f32
// CHECK: return
func.func @moves_stay_narrow(%c: i1, %x: f16, %y: f16, %from: memref<4xf16>, %to: memref<4xf16>) -> (f16, i1) {
  linalg.copy ins(%from : memref<4xf16>) outs(%to : memref<4xf16>)
  %0 = arith.select %c, %x, %y : f16
  %1 = math.isnormal %0 : f16
  return %0, %1 : f16, i1
}

// CHECK-LABEL: @a_matmul_accumulates_in_f32
// CHECK:      %[[INITIAL:.*]] = linalg.generic {{.*}} ins(%arg2 : tensor<?x3xbf16>) outs({{.*}} : tensor<?x3xf32>)
// CHECK:      %[[TOTAL:.*]] = linalg.generic {{.*}} ins(%arg0, %arg1 : {{.*}}) outs(%[[INITIAL]] : tensor<?x3xf32>)
// CHECK-NEXT: ^bb0(%{{.*}}: bf16, %{{.*}}: bf16, %[[SO_FAR:.*]]: f32)
// CHECK-NEXT:   arith.extf
// CHECK-NEXT:   arith.extf
// CHECK-NEXT:   %[[PRODUCT:.*]] = arith.mulf {{.*}} : f32
// CHECK-NEXT:   %[[SUM:.*]] = arith.addf %[[SO_FAR]], %[[PRODUCT]] : f32
// CHECK-NEXT:   linalg.yield %[[SUM]] : f32
// CHECK:      linalg.generic {{.*}} ins(%[[TOTAL]] : tensor<?x3xf32>) outs(%arg2 : tensor<?x3xbf16>)
// CHECK:      linalg.add
func.func @a_matmul_accumulates_in_f32(%x: tensor<?x8xbf16>, %y: tensor<8x3xbf16>, %z: tensor<?x3xbf16>, %other: tensor<2xf32>) -> (tensor<?x3xbf16>, tensor<2xf32>) {
  %0 = linalg.matmul ins(%x, %y : tensor<?x8xbf16>, tensor<8x3xbf16>) outs(%z : tensor<?x3xbf16>) -> tensor<?x3xbf16>
  %1 = linalg.add ins(%other, %other : tensor<2xf32>, tensor<2xf32>) outs(%other : tensor<2xf32>) -> tensor<2xf32>
  return %0, %1 : tensor<?x3xbf16>, tensor<2xf32>
}

// CHECK-LABEL: @a_reduction_into_a_memref_gets_a_buffer
// CHECK: %[[TOTALS:.*]] = memref.alloc(%{{.*}}) : memref<?xf32>
// CHECK: linalg.generic {{.*}} ins(%arg1 : {{.*}}) outs(%[[TOTALS]] :
// CHECK: linalg.generic {{.*}}"reduction"]} ins(%arg0 : {{.*}}) outs(%[[TOTALS]] :
// CHECK: linalg.generic {{.*}} ins(%[[TOTALS]] : {{.*}}) outs(%arg1 :
// CHECK: memref.dealloc %[[TOTALS]]
func.func @a_reduction_into_a_memref_gets_a_buffer(%x: memref<?x9xf16>, %y: memref<?xf16, strided<[2]>>, %scale: f16) {
  linalg.reduce ins(%x : memref<?x9xf16>) outs(%y : memref<?xf16, strided<[2]>>) dimensions = [1] (%in: f16, %total: f16) {
    %0 = arith.mulf %in, %scale : f16
    %1 = arith.addf %0, %total : f16
    linalg.yield %1 : f16
  }
  return
}

// CHECK-LABEL: @a_maximum_needs_no_wider_total
// CHECK-NOT: tensor<f32>
// CHECK: arith.maximumf {{.*}} : f32
func.func @a_maximum_needs_no_wider_total(%x: tensor<9xf16>, %y: tensor<f16>) -> tensor<f16> {
  %0 = linalg.reduce { arith.maximumf } ins(%x : tensor<9xf16>) outs(%y : tensor<f16>) dimensions = [0]
  return %0 : tensor<f16>
}

// CHECK-LABEL: @softmax_is_computed_whole
// CHECK: linalg.softmax dimension(0) ins(%{{.*}} : tensor<9xf32>) outs(%{{.*}} : tensor<9xf32>) -> tensor<9xf32>
func.func @softmax_is_computed_whole(%x: tensor<9xf16>) -> tensor<9xf16> {
  %0 = linalg.softmax dimension(0) ins(%x : tensor<9xf16>) outs(%x : tensor<9xf16>) -> tensor<9xf16>
  return %0 : tensor<9xf16>
}

// CHECK-LABEL: @loops_carry_f32
// CHECK:      scf.for {{.*}} -> (f32, tensor<2xf16>)
// CHECK-NOT:    arith.truncf
// CHECK:        arith.select {{.*}} : f32
// CHECK-NOT:    arith.truncf
// CHECK:      affine.for {{.*}} -> (f32)
// CHECK-NOT:    arith.truncf
// CHECK:      scf.parallel {{.*}} -> f32
// CHECK-NOT:    arith.truncf
// CHECK:        scf.reduce.return %{{.*}} : f32
// CHECK:      arith.truncf
func.func @loops_carry_f32(%x: f16, %n: index, %c: i1, %t: tensor<2xf16>) -> f16 {
  %0:2 = scf.for %i = %n to %n step %n iter_args(%total = %x, %same = %t) -> (f16, tensor<2xf16>) {
    %sum = arith.addf %total, %x : f16
    %next = arith.select %c, %sum, %total : f16
    scf.yield %next, %same : f16, tensor<2xf16>
  }
  %1 = affine.for %i = 0 to 9 iter_args(%total = %0#0) -> f16 {
    %sum = arith.addf %total, %x : f16
    affine.yield %sum : f16
  }
  %2 = scf.parallel (%i) = (%n) to (%n) step (%n) init (%1) -> f16 {
    scf.reduce(%x : f16) {
    ^bb0(%left: f16, %right: f16):
      %sum = arith.addf %left, %right : f16
      scf.reduce.return %sum : f16
    }
  }
  return %2 : f16
}

// CHECK-LABEL: @a_reduction_that_is_only_named
// CHECK: affine.parallel {{.*}} reduce ("addf") -> (f32)
func.func @a_reduction_that_is_only_named(%x: bf16) -> bf16 {
  %0 = affine.parallel (%i) = (0) to (9) reduce ("addf") -> bf16 {
    affine.yield %x : bf16
  }
  return %0 : bf16
}

// CHECK-LABEL: @branches_carry_f32
// CHECK:      ^bb1(%[[TOTAL:[0-9]+]]: f32)
// CHECK-NEXT:   %[[SUM:.*]] = arith.addf %[[TOTAL]], %[[TOTAL]] : f32
// CHECK:        cf.cond_br %{{.*}}, ^bb1(%[[SUM]] : f32), ^bb2
func.func @branches_carry_f32(%x: bf16, %c: i1) -> bf16 {
  cf.br ^loop(%x : bf16)
^loop(%total: bf16):
  %sum = arith.addf %total, %total : bf16
  cf.cond_br %c, ^loop(%sum : bf16), ^done
^done:
  return %sum : bf16
}

// CHECK-LABEL: @vectors
// CHECK: vector.fma {{.*}} : vector<[4]xf32>
// CHECK: vector.mask %arg1 { vector.reduction <add>, %{{.*}} : vector<[4]xf32> into f32 } : vector<[4]xi1> -> f32
func.func @vectors(%x: vector<[4]xf16>, %mask: vector<[4]xi1>) -> f16 {
  %0 = vector.fma %x, %x, %x : vector<[4]xf16>
  %1 = vector.mask %mask { vector.reduction <add>, %0 : vector<[4]xf16> into f16 } : vector<[4]xi1> -> f16
  return %1 : f16
}

// -----

func.func @complex_halves(%z: complex<f16>) -> complex<f16> {
  // expected-error @+1 {{cannot widen 'complex.mul': run convert-complex-to-standard first}}
  %0 = complex.mul %z, %z : complex<f16>
  return %0 : complex<f16>
}
