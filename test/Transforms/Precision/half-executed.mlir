// Runs programs on memrefs after both passes, with upstream's lowering and runner.

// RUN: tallow-opt %s --tallow-widen-half-arithmetic --tallow-emulate-bf16 -o %t.mlir
// RUN: not grep bf16 %t.mlir
// RUN: mlir-opt %t.mlir --convert-linalg-to-loops --expand-strided-metadata --lower-affine \
// RUN:   --convert-vector-to-scf --convert-scf-to-cf --convert-vector-to-llvm --convert-to-llvm \
// RUN:   --reconcile-unrealized-casts \
// RUN: | mlir-runner --entry-point-result=void --shared-libs=%runner_utils | FileCheck %s

memref.global "private" constant @weights : memref<2xbf16> = dense_resource<weights>

func.func @select(%c: i1, %x: bf16, %y: bf16) -> bf16 {
  %0 = arith.select %c, %x, %y : bf16
  return %0 : bf16
}

// Counts the bit patterns that change in a store, a copy, a load, a call, a select or a round trip
// through f32, or whose f32 is not the same bits followed by zeros.
func.func @changed_patterns() -> i32 {
  %none = arith.constant 0 : i32
  %sixteen = arith.constant 16 : i32
  %true = arith.constant true
  %zero = arith.constant 0.0 : bf16
  %from = memref.alloc() : memref<65536xbf16>
  %to = memref.alloc() : memref<65536xbf16>
  affine.for %i = 0 to 65536 {
    %bits = arith.index_cast %i : index to i16
    %x = arith.bitcast %bits : i16 to bf16
    affine.store %x, %from[%i] : memref<65536xbf16>
  }
  linalg.copy ins(%from : memref<65536xbf16>) outs(%to : memref<65536xbf16>)
  memref.copy %to, %from : memref<65536xbf16> to memref<65536xbf16>
  %changed = affine.for %i = 0 to 65536 iter_args(%count = %none) -> i32 {
    %loaded = memref.load %from[%i] : memref<65536xbf16>
    %x = func.call @select(%true, %loaded, %zero) : (i1, bf16, bf16) -> bf16
    %up = arith.extf %x : bf16 to f32
    %down = arith.truncf %up : f32 to bf16
    %again = arith.extf %down : bf16 to f32
    %word = arith.bitcast %again : f32 to i32
    %pattern = arith.index_cast %i : index to i32
    %expected = arith.shli %pattern, %sixteen : i32
    %differs = arith.cmpi ne, %word, %expected : i32
    %step = arith.extui %differs : i1 to i32
    %next = arith.addi %count, %step : i32
    affine.yield %next : i32
  }
  memref.dealloc %from : memref<65536xbf16>
  memref.dealloc %to : memref<65536xbf16>
  return %changed : i32
}

func.func @main() {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c511 = arith.constant 511 : index
  %zero = arith.constant 0.0 : bf16
  %one = arith.constant 1.0 : bf16

  // CHECK: {{^}}0{{$}}
  %changed = func.call @changed_patterns() : () -> i32
  vector.print %changed : i32

  // A bf16 total would stop growing at 256. The sum 511 is a tie, which goes to 512.
  // CHECK-NEXT: ( 512, 512, 512, 512 )
  %left = memref.alloca() : memref<32x511xbf16>
  %right = memref.alloca() : memref<511x100xbf16>
  %product = memref.alloca() : memref<32x100xbf16>
  linalg.fill ins(%one : bf16) outs(%left : memref<32x511xbf16>)
  linalg.fill ins(%one : bf16) outs(%right : memref<511x100xbf16>)
  linalg.fill ins(%zero : bf16) outs(%product : memref<32x100xbf16>)
  linalg.matmul ins(%left, %right : memref<32x511xbf16>, memref<511x100xbf16>) outs(%product : memref<32x100xbf16>)
  %corner = affine.vector_load %product[31, 96] : memref<32x100xbf16>, vector<4xbf16>
  vector.print %corner : vector<4xbf16>

  // CHECK-NEXT: {{^}}512{{$}}
  %sum = scf.for %i = %c0 to %c511 step %c1 iter_args(%total = %zero) -> bf16 {
    %term = memref.load %left[%c1, %i] : memref<32x511xbf16>
    %next = arith.addf %total, %term : bf16
    scf.yield %next : bf16
  }
  vector.print %sum : bf16

  // CHECK-NEXT: {{^}}3{{$}}
  %weights = memref.get_global @weights : memref<2xbf16>
  %both = vector.load %weights[%c0] : memref<2xbf16>, vector<2xbf16>
  %reduced = vector.reduction <add>, %both : vector<2xbf16> into bf16
  vector.print %reduced : bf16
  return
}

{-# dialect_resources: {builtin: {weights: "0x02000000803F0040"}} #-}
