// RUN: tallow-opt %s --tallow-plan-memory --tallow-elide-barriers | FileCheck %s
// RUN: not tallow-opt %s --tallow-elide-barriers 2>&1 | FileCheck %s --check-prefix=UNPLANNED

// UNPLANNED: this function has no plan: run tallow-plan-memory first
!row = tensor<100xf32>
!rows = tensor<4x100xf32>

func.func private @step(%x: !row) -> !row attributes {tallow.kernel} {
  return %x : !row
}

func.func private @join(%x: !row, %y: !row) -> !row attributes {tallow.kernel} {
  return %x : !row
}

func.func private @checked(%x: !row, %holds: i1) -> !row attributes {tallow.kernel} {
  cf.assert %holds, "it does not hold"
  return %x : !row
}

func.func private @put(%all: !rows {tallow.updated}, %x: !row, %i: index) -> !rows
    attributes {tallow.kernel} {
  %y = tensor.insert_slice %x into %all[%i, 0] [1, 100] [1, 1] {tallow.in_place} : !row into !rows
  return %y : !rows
}

func.func private @repeat(%all: !rows {tallow.updated}, %i: index) -> !rows
    attributes {tallow.kernel} {
  %x = tensor.extract_slice %all[0, 0] [1, 100] [1, 1] : !rows to !row
  %y = tensor.insert_slice %x into %all[%i, 0] [1, 100] [1, 1] {tallow.in_place} : !row into !rows
  return %y : !rows
}

func.func private @get(%all: !rows) -> !row attributes {tallow.kernel} {
  %x = tensor.extract_slice %all[0, 0] [1, 100] [1, 1] : !rows to !row
  return %x : !row
}

// CHECK-LABEL: @readers_of_one_tensor
// CHECK-NEXT:    call @step{{.*}}tallow.no_barrier
// CHECK-NOT:     no_barrier
func.func @readers_of_one_tensor(%x: !row) -> !row {
  %a = call @step(%x) : (!row) -> !row
  %b = call @step(%x) : (!row) -> !row
  %c = call @join(%a, %b) : (!row, !row) -> !row
  return %c : !row
}

// The third writes where the second reads.
// CHECK-LABEL: @memory_that_is_used_again
// CHECK-NOT:     no_barrier
func.func @memory_that_is_used_again(%x: !row) -> !row {
  %a = call @step(%x) : (!row) -> !row
  %b = call @step(%a) : (!row) -> !row
  %c = call @step(%x) : (!row) -> !row
  %d = call @join(%b, %c) : (!row, !row) -> !row
  return %d : !row
}

// CHECK-LABEL: @the_host_reads_between
// CHECK-NOT:     no_barrier
func.func @the_host_reads_between(%x: !row, %i: index) -> (f32, !row) {
  %a = call @step(%x) : (!row) -> !row
  %first = tensor.extract %a[%i] : !row
  %b = call @step(%x) : (!row) -> !row
  return %first, %b : f32, !row
}

// CHECK-LABEL: @only_its_like_passes_a_check
// CHECK-NEXT:    call @checked{{.*}}tallow.no_barrier
// CHECK-NOT:     no_barrier
func.func @only_its_like_passes_a_check(%x: !row, %holds: i1) -> (!row, !row, !row) {
  %a = call @checked(%x, %holds) : (!row, i1) -> !row
  %b = call @checked(%x, %holds) : (!row, i1) -> !row
  %c = call @step(%x) : (!row) -> !row
  return %a, %b, %c : !row, !row, !row
}

// The third overwrites the first, the fourth may overwrite any, and the fifth reads the others.
// CHECK-LABEL: @pieces
// CHECK:         call @put{{.*}}tallow.no_barrier
// CHECK-NOT:     no_barrier
func.func @pieces(%x: !row, %i: index) -> !rows {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %empty = tensor.empty() : !rows
  %a = call @put(%empty, %x, %c0) {tallow.in_place} : (!rows, !row, index) -> !rows
  %b = call @put(%a, %x, %c1) {tallow.in_place} : (!rows, !row, index) -> !rows
  %c = call @put(%b, %x, %c0) {tallow.in_place} : (!rows, !row, index) -> !rows
  %d = call @put(%c, %x, %i) {tallow.in_place} : (!rows, !row, index) -> !rows
  %e = call @repeat(%d, %c1) {tallow.in_place} : (!rows, index) -> !rows
  return %e : !rows
}

// CHECK-LABEL: @an_update_waits_for_a_reader
// CHECK-NOT:     no_barrier
func.func @an_update_waits_for_a_reader(%x: !row) -> (!rows, !row) {
  %c0 = arith.constant 0 : index
  %empty = tensor.empty() : !rows
  %a = call @put(%empty, %x, %c0) {tallow.in_place} : (!rows, !row, index) -> !rows
  %old = call @get(%a) : (!rows) -> !row
  %b = call @put(%a, %x, %c0) {tallow.in_place} : (!rows, !row, index) -> !rows
  return %b, %old : !rows, !row
}

func.func private @some(%x: tensor<?xf32>) -> tensor<?xf32> attributes {tallow.kernel} {
  return %x : tensor<?xf32>
}

func.func private @fix(%x: tensor<?xf32>) -> !row attributes {tallow.kernel} {
  %y = tensor.cast %x : tensor<?xf32> to !row
  return %y : !row
}

// CHECK-LABEL: @a_release_waits_unless_memory_is_needed
// CHECK-NEXT:    %[[A:.*]] = call @some{{.*}}tallow.no_barrier
// CHECK-NEXT:    %[[B:.*]] = call @some
// CHECK-NEXT:    call @fix(%[[A]]){{.*}}tallow.no_barrier
// CHECK-NEXT:    call @fix(%[[B]]) {tallow.arena_offsets = array<i64: 448>, tallow.result_positions
// CHECK-NEXT:    dealloc_tensor %[[A]]
// CHECK-NEXT:    dealloc_tensor %[[B]]
// CHECK-NEXT:    call @some
func.func @a_release_waits_unless_memory_is_needed(%x: tensor<?xf32>) -> (!row, tensor<?xf32>) {
  %a = call @some(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %b = call @some(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %c = call @fix(%a) : (tensor<?xf32>) -> !row
  %d = call @fix(%b) : (tensor<?xf32>) -> !row
  %e = call @some(%x) : (tensor<?xf32>) -> tensor<?xf32>
  %f = call @join(%c, %d) : (!row, !row) -> !row
  return %f, %e : !row, tensor<?xf32>
}
