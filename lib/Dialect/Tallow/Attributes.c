// Verifies the attributes of the `tallow` dialect: their types, their places and their ranges.
#include "Dialect/Tallow/Attributes.h"
#include "Dialect/Tallow/Config.h"
#include "Shim/Dialect.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static const char *const strategies[] = {
    [PACKED_MATMUL] = "packed_matmul",
    [WINOGRAD] = "winograd",
    [PACKED_SPMM] = "packed_spmm",
    [DEPTHWISE] = "depthwise",
    [LONG_DEPTHWISE] = "long_depthwise",
    [PARTIAL] = "partial",
    [TILED_MATMUL] = "tiled_matmul",
    [UNTILED_MATMUL] = "untiled_matmul",
    [SPLIT_K] = "split_k",
    [BLOCK_SUM] = "block_sum",
    [REMATERIALIZE] = "rematerialize",
    NULL,
};

Strategy strategy_of(MlirOperation op) {
  return op.ptr ? (Strategy)enum_value(strategies, get_attr(op, ATTR_STRATEGY)) : NO_STRATEGY;
}

void set_strategy(Builder *b, MlirOperation op, Strategy strategy) {
  set_attr(op, ATTR_STRATEGY, string_attr(b, strategies[strategy]));
}

// Each check returns whether the value is in range. `subject` is the type of the argument or the
// result that has the attribute, or else that of the op's first result.
typedef bool Check(Builder *b, const AttributeUse *use, MlirType subject);

static bool is_ranked(MlirType type) { return type.ptr && mlirTypeIsARankedTensor(type); }

static bool are_within(Ints values, int64_t least, int64_t most) {
  for (int i = 0; i < values.count; i++)
    if (values.at[i] < least || values.at[i] > most)
      return false;
  return true;
}

static bool is_natural(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)b, (void)subject;
  return attr_int(use->value) >= 0;
}

static bool is_dim(Builder *b, const AttributeUse *use, MlirType subject) {
  return is_ranked(subject) &&
         are_within(INTS(attr_int(use->value)), 0, shape_of_type(b, subject).count - 1);
}

static bool is_row_rank(Builder *b, const AttributeUse *use, MlirType subject) {
  return is_ranked(subject) &&
         are_within(INTS(attr_int(use->value)), 0, shape_of_type(b, subject).count);
}

static bool has_halves(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)b, (void)use;
  return is_ranked(subject) && is_half(subject);
}

static bool names_float8(Builder *b, const AttributeUse *use, MlirType subject) {
  MlirType named = mlirTypeAttrGetValue(use->value);
  return mlirTypeIsAFloat(named) && bit_width(named) == 8 &&
         same_type(element_type(subject), int_type(b, 8));
}

static bool is_for_each_dim(Builder *b, const AttributeUse *use, MlirType subject) {
  Ints axes = attr_ints(b, use->value);
  return is_ranked(subject) && axes.count == shape_of_type(b, subject).count &&
         are_within(axes, -1, INT32_MAX);
}

static bool is_for_each_result(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)subject;
  Ints entries = attr_ints(b, use->value);
  return entries.count == result_count(use->op) && are_within(entries, -1, INT64_MAX);
}

static MlirType function_type(const AttributeUse *use) {
  return mlirTypeAttrGetValue(get_attr(use->op, "function_type"));
}

static bool is_for_each_later_argument(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)subject;
  Ints positions = attr_ints(b, use->value);
  return use->position + positions.count == mlirFunctionTypeGetNumInputs(function_type(use)) &&
         are_within(positions, 0, INT32_MAX);
}

static bool gives_sizes(Builder *b, const AttributeUse *use, MlirType subject) {
  MlirType function = function_type(use);
  Ints positions = attr_ints(b, use->value);
  if (!is_ranked(subject) || !are_within(positions, 0, mlirFunctionTypeGetNumInputs(function) - 1))
    return false;
  Ints shape = shape_of_type(b, subject);
  int dynamic = 0;
  for (int dim = 0; dim < shape.count; dim++)
    dynamic += shape.at[dim] == DYNAMIC;
  for (int i = 0; i < positions.count; i++)
    dynamic -= mlirTypeIsAIndex(mlirFunctionTypeGetInput(function, positions.at[i]));
  return dynamic == 0 && positions.count <= shape.count;
}

static bool is_range(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)subject;
  Ints range = attr_ints(b, use->value);
  return range.count == 2 && range.at[0] <= range.at[1];
}

static bool is_release(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)subject;
  return attr_ints(b, use->value).count == 2;
}

static bool has_integers(Builder *b, MlirOperation op, Ints widths) {
  bool matches = operand_count(op) == widths.count;
  for (int i = 0; matches && i < widths.count; i++)
    matches = is_tensor(operand(op, i)) &&
              same_type(element_of(operand(op, i)), int_type(b, (int)widths.at[i]));
  return matches && result_count(op) == 1;
}

static bool is_dot(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)subject;
  Ints dot = attr_ints(b, use->value);
  return dot.count == 3 && (dot.at[0] == 0 || dot.at[0] == 1) && dot.at[2] > 0 &&
         dot.at[2] <= 2 * UINT8_MAX * -INT8_MIN && dot.at[1] > 0 && dot.at[1] <= UINT8_MAX &&
         has_integers(b, use->op, INTS(32, 32, 32));
}

static bool has_four_bytes(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)subject;
  return has_integers(b, use->op, INTS(8, 8, 8, 8, 32));
}

static bool updates_tensor(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)b;
  return is_listed(use->op, "tensor.insert_slice tensor.expand_shape tensor.collapse_shape") ||
         (op_is(use->op, "func.call") && is_ranked(subject) && operand_count(use->op) &&
          same_type(subject, type_of(operand(use->op, 0))));
}

static bool is_strategy(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)b, (void)subject;
  return strategy_of(use->op) != NO_STRATEGY;
}

static bool is_config(Builder *b, const AttributeUse *use, MlirType subject) {
  (void)subject;
  read_config(b, use->op);
  return get_attr(use->op, ATTR_KERNEL).ptr != NULL;
}

#define UNIT .has_type = mlirAttributeIsAUnit
#define STRING .has_type = mlirAttributeIsAString
#define INTEGER .has_type = is_small_integer
#define INTEGERS .has_type = mlirAttributeIsADenseI64Array
#define OF_KERNEL .on = ON_ARGUMENT | ON_RESULT, .op = "func.func"

// Upstream passes copy attributes to the ops that they lower to, so a fact may be on any op.
static const struct {
  const char *name;
  bool (*has_type)(MlirAttribute value);
  unsigned on;    // a set of AttributePlaces; by default ON_OP
  const char *op; // by default any
  Check *check;
  const char *expected;
} declared[] = {
    {ATTR_TARGET, STRING, .op = "builtin.module", .expected = "a string on a module"},
    {ATTR_CHIP, STRING, .op = "builtin.module", .expected = "a string on a module"},
    {ATTR_LIBDEVICE, STRING, .op = "builtin.module", .expected = "a string on a module"},
    {ATTR_PYTORCH, INTEGERS, .op = "builtin.module", .check = is_release,
     .expected = "a major and a minor version, on a module"},
    {ATTR_NAME, STRING, .on = ON_ARGUMENT | ON_RESULT,
     .expected = "a string on an argument or a result"},
    {ATTR_UNSIGNED, UNIT, .on = ON_ARGUMENT | ON_RESULT,
     .expected = "a unit on an argument or a result"},
    {ATTR_FLOAT8, .has_type = mlirAttributeIsAType, .on = ON_ARGUMENT | ON_RESULT,
     .op = "func.func", .check = names_float8,
     .expected = "an 8-bit float type, on an argument or a result that holds i8"},
    {ATTR_SOFTMAX, INTEGER, .expected = "an integer"},
    {ATTR_CAUSAL, UNIT, .expected = "a unit"},
    {ATTR_KEY_RANGE, UNIT, .expected = "a unit"},
    {ATTR_BATCH_GATHER, UNIT, .expected = "a unit"},
    {ATTR_RANGE, INTEGERS, .check = is_range, .expected = "the least and the greatest code"},
    {ATTR_PAIRED_DIM, INTEGER, .check = is_natural, .expected = "a dimension"},
    {ATTR_NONPOSITIVE, UNIT, .expected = "a unit"},
    {ATTR_TF32, UNIT, .expected = "a unit"},
    {ATTR_SCAN, UNIT, .expected = "a unit"},
    {ATTR_RAGGED, UNIT, .expected = "a unit"},
    {ATTR_DISJOINT, UNIT, .expected = "a unit"},
    {ATTR_UNIQUE, UNIT, .expected = "a unit"},
    {ATTR_SORT, UNIT, .expected = "a unit"},
    {ATTR_INVERSION, UNIT, .expected = "a unit"},
    {ATTR_WHOLE, UNIT, .expected = "a unit"},
    {ATTR_STRATEGY, STRING, .op = "linalg.generic", .check = is_strategy,
     .expected = "the name of a strategy, on a linalg.generic"},
    {ATTR_DOT, INTEGERS, .op = "linalg.generic", .check = is_dot,
     .expected = "a position and two bounds, on a linalg.generic with two inputs of i32"},
    {ATTR_QUADS, UNIT, .op = "linalg.generic", .check = has_four_bytes,
     .expected = "a unit on a linalg.generic from four inputs of i8 to i32"},
    {ATTR_READS_ONCE, UNIT, .expected = "a unit"},
    {ATTR_DECODE, UNIT, .expected = "a unit"},
    {ATTR_SPARSE, INTEGERS, .op = "linalg.generic", .expected = "an array on a linalg.generic"},
    {ATTR_IN_PLACE, UNIT, .check = updates_tensor,
     .expected = "a unit on a tensor.insert_slice or a reshape, or on a call that takes and gives "
                 "one tensor first"},
    {ATTR_KERNEL, UNIT, .op = "func.func", .expected = "a unit on a function"},
    {ATTR_CONFIG, .has_type = mlirAttributeIsADictionary, .op = "func.func", .check = is_config,
     .expected = "a dictionary on a kernel"},
    {ATTR_SIZES, INTEGERS, OF_KERNEL, .check = gives_sizes,
     .expected = "the position of an index argument for each dynamic size of a tensor"},
    {ATTR_INNERMOST_DIM, INTEGER, OF_KERNEL, .check = is_dim,
     .expected = "a dimension of a tensor argument or result"},
    {ATTR_PROMOTED, UNIT, OF_KERNEL, .check = has_halves,
     .expected = "a unit on an argument or a result that is a tensor of f16 or bf16"},
    {ATTR_UPDATED, UNIT, .on = ON_ARGUMENT, .expected = "a unit on an argument"},
    {ATTR_ROW_RANK, INTEGER, .check = is_row_rank, .expected = "at most the rank of the result"},
    {ATTR_STAGE, INTEGERS, .check = is_for_each_dim,
     .expected = "a row dimension or -1 for each dimension of the result"},
    {ATTR_PHASE_END, UNIT, .expected = "a unit"},
    {ATTR_PREPARE, .has_type = mlirAttributeIsAFlatSymbolRef, .expected = "a function's symbol"},
    {ATTR_CONSTANTS, INTEGERS, .on = ON_ARGUMENT, .op = "func.func",
     .check = is_for_each_later_argument,
     .expected = "a position for this argument and for each later one"},
    {ATTR_ARENA_BYTES, INTEGER, .op = "func.func", .check = is_natural,
     .expected = "a number of bytes, on a function"},
    {ATTR_ARENA_OFFSETS, INTEGERS, .op = "func.call", .check = is_for_each_result,
     .expected = "an offset or -1 for each result of a call"},
    {ATTR_RESULT_POSITIONS, INTEGERS, .op = "func.call", .check = is_for_each_result,
     .expected = "a position or -1 for each result of a call"},
    {ATTR_NO_BARRIER, UNIT, .op = "func.call", .expected = "a unit on a call"},
    {ATTR_THREADS, INTEGER, .check = is_natural, .expected = "a number of threads"},
    {ATTR_SOFT_F64, UNIT, .expected = "a unit"},
    {ATTR_READ_ONLY, UNIT, .expected = "a unit"},
    {ATTR_FORWARDS_ERROR, UNIT, .expected = "a unit"},
};

static MlirType subject_of(const AttributeUse *use) {
  if (use->place == ON_OP)
    return result_count(use->op) ? type_of(result(use->op, 0)) : (MlirType){0};
  MlirType function = function_type(use);
  return use->place == ON_ARGUMENT ? mlirFunctionTypeGetInput(function, use->position)
                                   : mlirFunctionTypeGetResult(function, use->position);
}

static void verify(Builder *b, void *data) {
  const AttributeUse *use = data;
  for (int i = 0; i < COUNT(declared); i++) {
    if (strcmp(use->name, declared[i].name) != 0)
      continue;
    if (!declared[i].has_type(use->value) ||
        !(use->place & (declared[i].on ? declared[i].on : ON_OP)) ||
        (declared[i].op && !op_is(use->op, declared[i].op)) ||
        (declared[i].check && !declared[i].check(b, use, subject_of(use))))
      fail(b, "'%s' must be %s", use->name, declared[i].expected);
    return;
  }
  fail(b, "the tallow dialect has no attribute '%s'", use->name);
}

bool verify_tallow_attribute(AttributeUse use) { return with_builder(use.op, verify, &use); }

bool follows_pytorch(const Builder *b, int major, int minor) {
  MlirOperation op = mlirBlockGetParentOperation(b->cursor.block);
  while (op.ptr && !get_attr(op, ATTR_PYTORCH).ptr)
    op = mlirOperationGetParentOperation(op);
  if (!op.ptr)
    return false;
  int64_t own_major = mlirDenseI64ArrayGetElement(get_attr(op, ATTR_PYTORCH), 0);
  int64_t own_minor = mlirDenseI64ArrayGetElement(get_attr(op, ATTR_PYTORCH), 1);
  return own_major == major ? own_minor >= minor : own_major > major;
}
