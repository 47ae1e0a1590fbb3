// tallow-gpu-replace-sorts: replaces the loops with ATTR_SORT by a merge sort, each of whose rounds
// is one elementwise kernel.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/InPlace.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"
#include "Transforms/Input/MergeSort.h"

enum { SHORT_ROW = 256 }; // from which one thread picks the first few keys sooner than a sort could

static MlirValue keys_of(Builder *b, MlirOperation loop) {
  Ops reads = only_listed(b, ops_under(b, loop), "tensor.extract");
  return operand(op_is(loop, "scf.for") && reads.count ? reads.at[0] : loop, 0);
}

static bool sorts_rows(Builder *b, MlirOperation loop) {
  return is_loop(loop) && result_count(loop) >= 2 && operand_count(loop) >= 2 &&
         rank_of(keys_of(b, loop)) == 2 && rank_of(result(loop, 1)) == 2;
}

static void replace_sort(Builder *b, Map *sizes, MlirOperation loop) {
  move_before(b, loop);
  if (!sorts_rows(b, loop))
    fail(b, "'%s' is on an op that does not sort rows", ATTR_SORT);
  MlirValue keys = keys_of(b, loop);
  Ints shape = shape_of(b, keys);
  if (op_is(loop, "scf.for") && shape.at[1] != DYNAMIC && shape.at[1] <= SHORT_ROW)
    return;
  MlirValue old = result(loop, 1);
  MlirValue places = build_sorted_places(
      b, &(MergeSort){sizes_of(b, sizes, keys), 1, element_of(old), has_no_greater_key, &keys});
  if (op_is(loop, "scf.for")) { // which keeps only the first few
    MlirValue initial = operand(loop, operand_count(loop) - result_count(loop) + 1);
    Generator first = begin_tensor_generate(b, type_of(old), dynamic_sizes_of(b, sizes, initial));
    places = end_generate(b, &first, read_at(b, places, first.position));
  }
  mlirValueReplaceAllUsesOfWith(old, cast_to_type(b, places, type_of(old)));
}

static void replace_sorts(Builder *b, MlirOperation function) {
  Map sizes = {0};
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++)
    if (get_attr(ops.at[i], ATTR_SORT).ptr)
      replace_sort(b, &sizes, ops.at[i]);
  erase_unused_ops(b, function);
}

const PassInfo replace_sorts_pass = {
    "tallow-gpu-replace-sorts",
    .summary = "Replace serial sorts with one whose rounds are parallel",
    .for_each = host_functions, .apply = replace_sorts, .needs_module = true};
