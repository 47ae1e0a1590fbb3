// Checks tm_tensor's ops, and lowers its scan and its scatter to loops.
#include "Transforms/Input/TmTensor.h"
#include "Analysis/Combiner.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Control.h"
#include "Support/Scalar.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static void check_attributes(Builder *b, MlirOperation op, const char *known) {
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(op); i++) {
    const char *name = mlirIdentifierStr(mlirOperationGetAttribute(op, i).name).data;
    if (!strchr(name, '.') && strcmp(name, "operandSegmentSizes") != 0 &&
        find_word(known, name) < 0)
      fail(b, "its attribute '%s' is not supported", name);
  }
}

TmOp read_tm_op(Builder *b, MlirOperation op, int least_ins, int most_ins, int outs,
                const char *attributes) {
  check_attributes(b, op, attributes);
  int ins = operand_count(op) - outs;
  if (result_count(op) != outs || ins < least_ins || ins > most_ins ||
      get_attr(op, "operandSegmentSizes").ptr != dense_i32_attr(b, INTS(ins, outs)).ptr)
    fail(b, "it must have from %d to %d inputs, and %d outputs with a result for each", least_ins,
         most_ins, outs);
  for (int i = 0; i < operand_count(op); i++)
    if (!is_tensor(operand(op, i)) ||
        (i >= ins && !same_type(type_of(operand(op, i)), type_of(result(op, i - ins)))))
      fail(b, "its operands must be ranked tensors, and its results have its outputs' types");
  return (TmOp){op, operand_segment(b, op, 0), operand_segment(b, op, 1)};
}

int read_dimension(Builder *b, const TmOp *tm) {
  MlirAttribute dim = get_attr(tm->op, "dimension");
  int rank = rank_of(tm->outs.at[0]);
  if (!dim.ptr || !mlirAttributeIsAInteger(dim) ||
      !same_type(mlirAttributeGetType(dim), int_type(b, 64)) || attr_int(dim) < 0 ||
      attr_int(dim) >= rank)
    fail(b, "its dimension must be at least 0 and below the rank, %d", rank);
  return (int)attr_int(dim);
}

void check_region(Builder *b, const TmOp *tm, Types arguments, MlirType yielded) {
  MlirBlock body = mlirOperationGetNumRegions(tm->op) == 1 ? body_of(tm->op) : (MlirBlock){0};
  bool fits = body.ptr && !mlirBlockGetNextInRegion(body).ptr &&
              mlirBlockGetNumArguments(body) == arguments.count;
  for (int i = 0; fits && i < arguments.count; i++)
    fits = same_type(type_of(mlirBlockGetArgument(body, i)), arguments.at[i]);
  Ops ops = fits ? ops_in(b, body) : (Ops){0};
  MlirOperation end = ops.count ? ops.at[ops.count - 1] : (MlirOperation){0};
  if (!op_is(end, "tm_tensor.yield") || operand_count(end) != 1 ||
      !same_type(type_of(operand(end, 0)), yielded))
    fail(b, "its region must take %d elements of its operands, and yield one %s", arguments.count,
         type_text(b, yielded));
}

void require_equal_sizes(Builder *b, Values x, Values y) {
  static const char message[] = "the operands' shapes do not match";
  if (x.count != y.count)
    fail(b, message);
  for (int dim = 0; dim < x.count; dim++) {
    if (are_equal_sizes(x.at[dim], y.at[dim]))
      continue;
    int64_t size = 0;
    if (constant_int(x.at[dim], &size) && constant_int(y.at[dim], &size))
      fail(b, message);
    build_assert(b, s_compare(b, EQ, x.at[dim], y.at[dim]), message);
  }
}

static MlirValue apply_region(Builder *b, const TmOp *tm, MlirValue x, MlirValue y) {
  return clone_block(b, body_of(tm->op), VALUES(x, y)).at[0];
}

//===- Scan -----------------------------------------------------------------------------------===//

static Values with_entry(Builder *b, Values list, int position, MlirValue entry) {
  Values longer = COPY(b, ((Values){list.at, position}));
  PUSH(b, longer, entry);
  APPEND(b, longer, ((Values){list.at + position, list.count - position}));
  return longer;
}

// Null unless the region is one associative op on its two arguments.
static const Combiner *combiner_in(Builder *b, MlirBlock body) {
  Ops ops = ops_in(b, body);
  Values arguments = arguments_of(b, body);
  bool combines = ops.count == 2 && definer(operand(ops.at[1], 0)).ptr == ops.at[0].ptr &&
                  users_of(b, arguments.at[0]).count == 1 &&
                  users_of(b, arguments.at[1]).count == 1;
  return combines ? combiner_named(op_name(ops.at[0])) : NULL;
}

// In the form that the back ends run in parallel. As in PyTorch, f32 is summed in f64.
static MlirValue scan_associatively(Builder *b, TmOp *tm, int dim, const Combiner *combiner) {
  Values sizes = sizes_of(b, &tm->sizes, tm->ins.at[0]);
  MlirType element = element_of(tm->ins.at[0]);
  bool widens = mlirTypeIsAF32(element) && strcmp(combiner->op, "arith.addf") == 0;
  MlirType wide = widens ? f64_type(b) : element;
  MlirValue empty = build_value(b, "tensor.empty", type_of(tm->outs.at[0]),
                                dynamic_sizes_of(b, &tm->sizes, tm->outs.at[0]));
  Nest lines = begin_counts(b, drop_entry(b, sizes, dim), VALUES(empty));
  Control steps =
      begin_count(b, sizes.at[dim], VALUES(lines.carried.at[0], identity_of(b, combiner, wide)));
  set_attr(steps.op, ATTR_SCAN, unit_attr(b));
  Values at = with_entry(b, lines.at, dim, steps.counter);
  MlirValue term = read_at(b, tm->ins.at[0], at);
  term = widens ? s_cast(b, "arith.extf", term, wide) : term;
  MlirValue sum = s_binary(b, combiner->op, steps.carried.at[1], term);
  MlirValue output =
      write_at(b, steps.carried.at[0], at, widens ? s_cast(b, "arith.truncf", sum, element) : sum);
  output = end_control(b, &steps, VALUES(output, sum)).at[0];
  return end_nest(b, &lines, VALUES(output)).at[0];
}

// An exclusive scan starts from the accumulator. Each step but the first stores its result there.
static Values scan_in_order(Builder *b, TmOp *tm, int dim, bool is_inclusive) {
  Values sizes = sizes_of(b, &tm->sizes, tm->ins.at[0]);
  Nest lines = begin_counts(b, drop_entry(b, sizes, dim), tm->outs);
  MlirValue initial = read_at(b, lines.carried.at[1], lines.at);
  Control steps = begin_count(b, sizes.at[dim], VALUES(lines.carried.at[0], initial, initial));
  enum { OUTPUT, PREVIOUS, ACCUMULATOR };
  MlirValue is_first = s_compare(b, EQ, steps.counter, s_index(b, 0));
  Control branch = begin_if(b, is_first, TYPES(type_of(initial)));
  Values at = with_entry(b, lines.at, dim, steps.counter);
  begin_else(b, &branch, VALUES(is_inclusive ? read_at(b, tm->ins.at[0], at) : initial));
  MlirValue column = s_sub(b, steps.counter, s_index(b, !is_inclusive));
  MlirValue term = read_at(b, tm->ins.at[0], replace_entry(b, at, dim, column));
  MlirValue next = apply_region(b, tm, steps.carried.at[PREVIOUS], term);
  next = end_control(b, &branch, VALUES(next)).at[0];
  MlirValue output = write_at(b, steps.carried.at[OUTPUT], at, next);
  Values last = end_control(b, &steps, VALUES(output, next, s_select(b, is_first, initial, next)));
  MlirValue accumulator = write_at(b, lines.carried.at[1], lines.at, last.at[ACCUMULATOR]);
  return COPY(b, end_nest(b, &lines, VALUES(last.at[OUTPUT], accumulator)));
}

Values lower_tm_scan(Builder *b, MlirOperation op) {
  TmOp tm = read_tm_op(b, op, 1, 1, 2, "dimension inclusive");
  int dim = read_dimension(b, &tm);
  MlirType element = element_of(tm.ins.at[0]);
  MlirAttribute inclusive = get_attr(op, "inclusive");
  if (!inclusive.ptr || !mlirAttributeIsABool(inclusive))
    fail(b, "it must say whether it is inclusive");
  if (!same_type(element_of(tm.outs.at[0]), element) ||
      !same_type(element_of(tm.outs.at[1]), element))
    fail(b, "its operands must have one element type");
  check_region(b, &tm, TYPES(element, element), element);
  Values sizes = sizes_of(b, &tm.sizes, tm.ins.at[0]);
  require_equal_sizes(b, sizes, sizes_of(b, &tm.sizes, tm.outs.at[0]));
  require_equal_sizes(b, drop_entry(b, sizes, dim), sizes_of(b, &tm.sizes, tm.outs.at[1]));

  const Combiner *combiner = combiner_in(b, body_of(op));
  if (!combiner || !mlirBoolAttrGetValue(inclusive) || is_used(result(op, 1)))
    return scan_in_order(b, &tm, dim, mlirBoolAttrGetValue(inclusive));
  return COPY(b, VALUES(scan_associatively(b, &tm, dim, combiner), tm.outs.at[1]));
}

//===- Scatter --------------------------------------------------------------------------------===//

// Each update is a window that spans the last dims of the output. Its row of the indices moves that
// window along the dims that the map names.
Values lower_tm_scatter(Builder *b, MlirOperation op) {
  TmOp tm = read_tm_op(b, op, 2, 2, 1, "dimension_map unique_indices");
  MlirValue updates = tm.ins.at[0];
  MlirValue indices = tm.ins.at[1];
  MlirType element = element_of(tm.outs.at[0]);
  check_region(b, &tm, TYPES(element, element), element);
  MlirAttribute map = get_attr(op, "dimension_map");
  Ints dims = map.ptr && mlirAttributeIsADenseI64Array(map) ? attr_ints(b, map) : (Ints){0};
  Values whole = sizes_of(b, &tm.sizes, tm.outs.at[0]);
  int skipped = whole.count - (rank_of(updates) - 1);
  if (!same_type(element_of(updates), element) || !rank_of(updates) || skipped < 0 ||
      rank_of(indices) != 2 || !mlirTypeIsAInteger(element_of(indices)) ||
      shape_of(b, indices).at[1] != dims.count)
    fail(b, "it must have updates like its output, and an integer index for each dim of its map");
  Values sizes = sizes_of(b, &tm.sizes, updates);
  require_equal_sizes(b, VALUES(sizes.at[0]), VALUES(sizes_of(b, &tm.sizes, indices).at[0]));

  Nest nest = begin_counts(b, sizes, tm.outs);
  Values at = {0};
  bool *is_checked = NEW(b, bool, whole.count);
  for (int dim = 0; dim < whole.count; dim++) {
    PUSH(b, at, dim < skipped ? s_index(b, 0) : nest.at.at[1 + dim - skipped]);
    is_checked[dim] = dim < skipped || !are_equal_sizes(sizes.at[1 + dim - skipped], whole.at[dim]);
  }
  for (int i = 0; i < dims.count; i++) {
    if (dims.at[i] < 0 || dims.at[i] >= whole.count)
      fail(b, "its dimension_map must name dims of its output");
    MlirValue index = read_at(b, indices, VALUES(nest.at.at[0], s_index(b, i)));
    at.at[dims.at[i]] =
        s_add(b, at.at[dims.at[i]], s_cast(b, "arith.index_cast", index, index_type(b)));
    is_checked[dims.at[i]] = true;
  }
  for (int dim = 0; dim < whole.count; dim++)
    if (is_checked[dim])
      assert_index(b, at.at[dim], whole.at[dim]);
  MlirValue update = read_at(b, updates, nest.at);
  update = apply_region(b, &tm, update, read_at(b, nest.carried.at[0], at));
  return COPY(b, end_nest(b, &nest, VALUES(write_at(b, nest.carried.at[0], at, update))));
}
