// RUN: tallow-opt %s --tallow-cpu-lower-asserts --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @a_failure_returns_its_message_and_line
// CHECK-NEXT:    llvm.cond_br %arg0 {{.*}}^[[REST:.*]], ^[[FAILURE:.*]]
// CHECK:       ^[[FAILURE]]:
// CHECK-NEXT:    %[[MESSAGE:.*]] = llvm.mlir.addressof @error.0
// CHECK-NEXT:    llvm.return %[[MESSAGE]]
// CHECK:       llvm.mlir.global internal constant @error.0("100% wrong (model.py:7)\00")
llvm.func @a_failure_returns_its_message_and_line(%holds: i1) -> !llvm.ptr {
  cf.assert %holds, "100% wrong" loc("model.py":7:1)
  %null = llvm.mlir.zero : !llvm.ptr
  llvm.return %null : !llvm.ptr
}

// -----

func.func @other_functions_have_no_way_to_report(%holds: i1) {
  // expected-error @+1 {{this assertion is not directly in an llvm.func}}
  cf.assert %holds, "wrong"
  return
}
