// tallow-prepare-loops-for-iree: spells loops over tensors in the way that IREE, which runs them on
// its host, gets right. tallow-legalize-input undoes all of it but Rounds.c's part.
#include "Analysis/Generate.h"
#include "Analysis/InPlace.h"
#include "Analysis/Sizes.h"
#include "Analysis/Windows.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Support/Scalar.h"
#include "Transforms/Export/Rounds.h"

static Values repeat_index(Builder *b, int64_t index, int count) {
  Values list = {0};
  for (MlirValue value = s_index(b, index); list.count < count;)
    PUSH(b, list, value);
  return list;
}

// IREE stores an element with a fill, whose length it takes to be the offset of the element
// [1, 1, ...]. Above rank 1 that overwrites its neighbours, and fails near the tensor's end.
static void insert_as_slice(Builder *b, MlirOperation op) {
  Values at = operands_from(b, op, 2);
  if (at.count < 2)
    return;
  move_before(b, op);
  Values ones = repeat_index(b, 1, at.count);
  MlirValue element =
      build_value(b, "tensor.from_elements", sized_type(b, ones, type_of(operand(op, 0))),
                  VALUES(operand(op, 0)));
  replace_op(op, VALUES(build_insertion(b, element, operand(op, 1), (Window){at, ones, ones})));
  mlirOperationDestroy(definer(ones.at[0]));
}

//===- Dynamic sizes --------------------------------------------------------------------------===//

// A tensor that a loop carries.
typedef struct {
  MlirValue initial, result;
  Values arguments, yielded; // one for each region
} Carried;

static bool read_carried(Builder *b, MlirOperation loop, int position, Carried *c) {
  int first = operand_count(loop) - result_count(loop);
  if (!is_loop(loop) || (op_is(loop, "scf.while") && first))
    return false;
  *c = (Carried){operand(loop, first + position), result(loop, position)};
  for (int i = 0; i < mlirOperationGetNumRegions(loop); i++) {
    Values arguments = arguments_of(b, region_block(loop, i));
    Values yielded = yielded_values(b, region_block(loop, i));
    PUSH(b, c->arguments, arguments.at[arguments.count - result_count(loop) + position]);
    PUSH(b, c->yielded, yielded.at[yielded.count - result_count(loop) + position]);
  }
  return same_type(type_of(c->initial), type_of(c->result));
}

static bool keeps_shape(Builder *b, Map *known, const Carried *c);

// Goes back through the ops that give a tensor of the shape that they take.
static MlirValue shape_origin(Builder *b, Map *known, MlirValue tensor) {
  for (MlirOperation op; (op = definer(tensor)).ptr;) {
    Carried c;
    if (is_listed(op, "tensor.insert tensor.insert_slice"))
      tensor = operand(op, 1);
    else if (get_attr(op, ATTR_WHOLE).ptr)
      tensor = operand(op, 0);
    else if (read_carried(b, op, (int)mlirOpResultGetResultNumber(tensor), &c) &&
             keeps_shape(b, known, &c))
      tensor = c.initial;
    else
      break;
  }
  return tensor;
}

static bool have_equal_sizes(Builder *b, Map *known, MlirValue x, MlirValue y) {
  Values sizes = sizes_of(b, known, x);
  for (int dim = 0; dim < sizes.count; dim++)
    if (!are_equal_sizes(sizes.at[dim], sizes_of(b, known, y).at[dim]))
      return false;
  return true;
}

static bool keeps_shape(Builder *b, Map *known, const Carried *c) {
  for (int i = 0; i < c->yielded.count; i++) {
    MlirValue origin = shape_origin(b, known, c->yielded.at[i]);
    if (!same_value(origin, c->arguments.at[i]) &&
        !(definer(origin).ptr && have_equal_sizes(b, known, origin, c->initial)))
      return false;
  }
  return true;
}

// Gives its readers a slice that is all of it.
static void restate_sizes(Builder *b, MlirValue tensor, Values sizes) {
  Ops users = users_of(b, tensor);
  if (!users.count)
    return;
  Values zeros = repeat_index(b, 0, sizes.count);
  MlirValue whole =
      build_extraction(b, tensor, (Window){zeros, sizes, repeat_index(b, 1, sizes.count)});
  set_attr(definer(whole), ATTR_WHOLE, unit_attr(b));
  mlirValueReplaceAllUsesExcept(tensor, whole, 1, &(MlirOperation){definer(whole).ptr});
}

// No slice of such a tensor is valid.
static bool is_empty(Builder *b, MlirValue tensor) {
  Ints sizes = shape_of(b, tensor);
  for (int d = 0; d < sizes.count; d++)
    if (sizes.at[d] == 0)
      return true;
  return false;
}

// IREE loses the dynamic sizes of what a loop carries, unless an op states them.
static void restate_carried_sizes(Builder *b, Map *known, MlirOperation loop) {
  for (int i = 0; i < result_count(loop); i++) {
    Carried c;
    if (!is_tensor(result(loop, i)) || has_static_shape(result(loop, i)) ||
        is_empty(b, result(loop, i)) || !read_carried(b, loop, i, &c) || !keeps_shape(b, known, &c))
      continue;
    move_after(b, loop);
    Values sizes = sizes_of(b, known, c.initial);
    if (!same_type(sized_type(b, sizes, element_of(c.result)), type_of(c.result)))
      continue;
    restate_sizes(b, c.result, sizes);
    for (int j = 0; j < c.arguments.count; j++) {
      move_to_start(b, block_of(c.arguments.at[j]));
      restate_sizes(b, c.arguments.at[j], sizes);
    }
  }
}

static void prepare_loops(Builder *b, MlirOperation function) {
  replace_loops_with_rounds(b, function);
  Ops ops = ops_under(b, function);
  Map known = {0};
  for (int i = 0; i < ops.count; i++)
    if (is_loop(ops.at[i]))
      restate_carried_sizes(b, &known, ops.at[i]);
  ops = only_listed(b, ops, "tensor.insert");
  for (int i = 0; i < ops.count; i++)
    insert_as_slice(b, ops.at[i]);
}

const PassInfo prepare_loops_for_iree_pass = {
    "tallow-prepare-loops-for-iree",
    .summary = "Scan and sort in parallel rounds, and spell other loops as IREE needs them",
    .for_each = functions_in, .apply = prepare_loops};
