// RUN: tallow-opt %s --tallow-emulate-bf16 | FileCheck %s --implicit-check-not=bf16

// CHECK: memref.global "private" constant @table : memref<2xi16> = dense<[16256, 32641]>
memref.global "private" constant @table : memref<2xbf16> = dense<[1.0, 0x7F81]>
// CHECK: memref.global "private" @blob : memref<2xi16> = dense_resource<weights>
memref.global "private" @blob : memref<2xbf16> = dense_resource<weights>

// CHECK: func.func private @outside(i16 {test.default = 16256 : i16}, memref<*xi16>, tuple<i16, f32>) -> tensor<*xi16>
func.func private @outside(bf16 {test.default = 1.0 : bf16}, memref<*xbf16>, tuple<bf16, f32>) -> tensor<*xbf16>

// CHECK-LABEL: @constants_keep_their_bits
// CHECK-NEXT: arith.constant -127 : i16
// CHECK-NEXT: arith.constant dense<-32768> : vector<4xi16>
// CHECK-NEXT: arith.constant dense<> : tensor<0xi16>
// CHECK-NEXT: arith.constant sparse<1, 16384> : tensor<3xi16>
// CHECK-NEXT: arith.constant dense_resource<absent> : tensor<3xi16>
// CHECK-NEXT: constant @outside : (i16, memref<*xi16>, tuple<i16, f32>) -> tensor<*xi16>
func.func @constants_keep_their_bits() {
  %signalling = arith.constant 0xFF81 : bf16
  %splat = arith.constant dense<-0.0> : vector<4xbf16>
  %empty = arith.constant dense<> : tensor<0xbf16>
  %sparse = arith.constant sparse<[[1]], [2.0]> : tensor<3xbf16>
  %weight = arith.constant dense_resource<absent> : tensor<3xbf16>
  %function = func.constant @outside : (bf16, memref<*xbf16>, tuple<bf16, f32>) -> tensor<*xbf16>
  return
}

// CHECK-LABEL: @moves_convert_nothing
// CHECK-SAME: memref<?xi16, strided<[2], offset: ?>, 3>
// CHECK-NOT: f32
// CHECK: linalg.fill
// CHECK-NEXT: linalg.copy
// CHECK-NOT: f32
// CHECK: ^bb1(%[[CHOSEN:[0-9]+]]: i16)
// CHECK-NEXT: return %[[CHOSEN]] : i16
func.func @moves_convert_nothing(%to: memref<?xbf16, strided<[2], offset: ?>, 3>, %from: memref<?xbf16>, %i: index, %c: i1, %x: bf16) -> i16 {
  linalg.fill ins(%x : bf16) outs(%from : memref<?xbf16>)
  linalg.copy ins(%from : memref<?xbf16>) outs(%to : memref<?xbf16, strided<[2], offset: ?>, 3>)
  %0 = vector.transfer_read %from[%i], %x : memref<?xbf16>, vector<4xbf16>
  %1 = vector.extract %0[1] : bf16 from vector<4xbf16>
  %2 = arith.select %c, %1, %x : bf16
  memref.store %2, %from[%i] : memref<?xbf16>
  cf.br ^done(%2 : bf16)
^done(%chosen: bf16):
  %bits = arith.bitcast %chosen : bf16 to i16
  return %bits : i16
}

// CHECK-LABEL: @each_op_is_rounded
// CHECK: arith.shli
// CHECK: arith.mulf {{.*}} : vector<[4]xf32>
// CHECK: arith.constant dense<32767> : vector<[4]xi32>
// CHECK: arith.trunci
// CHECK: math.exp {{.*}} : vector<[4]xf32>
// CHECK: arith.trunci
func.func @each_op_is_rounded(%x: vector<[4]xbf16>) -> vector<[4]xbf16> {
  %0 = arith.mulf %x, %x : vector<[4]xbf16>
  %1 = math.exp %0 : vector<[4]xbf16>
  return %1 : vector<[4]xbf16>
}

// On i16 these names would mean integer arithmetic and an integer cast.
// CHECK-LABEL: @named_ops_that_compute_become_generic
// CHECK-NOT: linalg.matmul
// CHECK: arith.mulf {{.*}} : f32
// CHECK: arith.addf {{.*}} : f32
// CHECK-NOT: linalg.copy
// CHECK: arith.shli
func.func @named_ops_that_compute_become_generic(%x: memref<2x2xbf16>, %y: memref<2x2xbf16>, %z: memref<2x2xf32>) {
  linalg.matmul ins(%x, %x : memref<2x2xbf16>, memref<2x2xbf16>) outs(%y : memref<2x2xbf16>)
  linalg.copy ins(%y : memref<2x2xbf16>) outs(%z : memref<2x2xf32>)
  return
}

// CHECK-LABEL: @tensors_of_unknown_size
// CHECK: linalg.generic {{.*}} ins(%arg0 : tensor<?xi16>) outs(%{{.*}} : tensor<?xf32>)
// CHECK: arith.negf %{{.*}} : tensor<?xf32>
// CHECK: linalg.softmax {{.*}} -> tensor<?xf32>
func.func @tensors_of_unknown_size(%x: tensor<?xbf16>) -> tensor<?xbf16> {
  %0 = arith.negf %x : tensor<?xbf16>
  %1 = linalg.softmax dimension(0) ins(%0 : tensor<?xbf16>) outs(%x : tensor<?xbf16>) -> tensor<?xbf16>
  return %1 : tensor<?xbf16>
}

// CHECK-LABEL: @other_narrow_types_stay
// CHECK: arith.addf {{.*}} : f16
// CHECK: arith.truncf %{{.*}} : f32 to f8E5M2
// CHECK: arith.bitcast %arg1 : i16 to f16
func.func @other_narrow_types_stay(%x: f16, %y: bf16) -> (f16, f8E5M2, f16) {
  %0 = arith.addf %x, %x : f16
  %1 = arith.truncf %y : bf16 to f8E5M2
  %2 = arith.bitcast %y : bf16 to f16
  return %0, %1, %2 : f16, f8E5M2, f16
}

// CHECK: weights: "0x02000000803F0040"
{-# dialect_resources: {builtin: {weights: "0x02000000803F0040"}} #-}
