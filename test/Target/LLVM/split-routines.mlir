// RUN: tallow-opt %s --tallow-split-routines=ops=4 --cse | FileCheck %s
// RUN: tallow-opt %s --tallow-split-routines | FileCheck %s --check-prefix=SHORT
// RUN: tallow-opt %s --tallow-split-routines=ops=4 --tallow-llvm-pipeline | FileCheck %s --check-prefix=LOWERED

// SHORT-NOT: llvm.call
// LOWERED-NOT: unrealized_conversion_cast

// CHECK-LABEL: llvm.func @routine.0(
// CHECK:         %[[FRAME:.*]] = llvm.alloca %c64_i64
// CHECK:         llvm.store %arg0, %[[FRAME]]
// CHECK:         %[[ERROR:.*]] = llvm.call @part.0.of.routine.0(%[[FRAME]])
// CHECK:         %[[FINE:.*]] = llvm.icmp "eq" %[[ERROR]]
// CHECK:         cf.assert %[[FINE]], "" {tallow.forwards_error}
// CHECK:         llvm.call @part.1.of.routine.0(%[[FRAME]])

// CHECK-LABEL: llvm.func internal @part.0.of.routine.0(
// CHECK:         %[[X:.*]] = llvm.load %{{.*}} -> f64
// CHECK:         arith.cmpf
// CHECK-NEXT:    cf.assert %{{.*}}, "not positive"
// CHECK:         llvm.store %[[X]]

// CHECK-LABEL: llvm.func internal @part.1.of.routine.0(
// CHECK:         llvm.load %{{.*}} -> !llvm.struct<(f64, f64)>
// CHECK:         complex.im
// CHECK:         scf.for
llvm.func @routine.0(%data: !llvm.ptr) -> !llvm.ptr {
  %zero = arith.constant 0.0 : f64
  %one = arith.constant 1 : index
  %x = llvm.load %data : !llvm.ptr -> f64
  %z = complex.create %x, %x : complex<f64>
  %two = arith.addi %one, %one : index
  %positive = arith.cmpf ogt, %x, %zero : f64
  cf.assert %positive, "not positive"
  %y = complex.im %z : complex<f64>
  scf.for %i = %one to %two step %one {
    %sum = arith.addf %x, %y : f64
    llvm.store %sum, %data : f64, !llvm.ptr
  }
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.return %null : !llvm.ptr
}
