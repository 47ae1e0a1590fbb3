// Evaluates TorchScript's scalar ops, such as `aten.add.int`, on constants.
#include "Dialect/Torch/Ops.h"
#include "Support/Inspect.h"

#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

typedef enum {
  ADD,
  SUB,
  MUL,
  DIV,
  FLOOR_DIV,
  REMAINDER,
  MIN,
  MAX,
  AND,
  OR,
  COMPARE,
  NEG,
  ABS,
  SQRT,
  CEIL,
  FLOOR,
  CONVERT,
} ScalarOpcode;

enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

typedef struct {
  const char *stem; // the name without its overload
  int arity;
  ScalarOpcode operation;
  unsigned true_when; // of a comparison; one with a single operand compares it with 0
} ScalarOp;

static const ScalarOp scalar_ops[] = {
    {"aten.add", .arity = 2, .operation = ADD},
    {"aten.sub", .arity = 2, .operation = SUB},
    {"aten.mul", .arity = 2, .operation = MUL},
    {"aten.div", .arity = 2, .operation = DIV},
    {"aten.floordiv", .arity = 2, .operation = FLOOR_DIV},
    {"aten.remainder", .arity = 2, .operation = REMAINDER},
    {"prim.min", .arity = 2, .operation = MIN},
    {"prim.max", .arity = 2, .operation = MAX},
    {"aten.__and__", .arity = 2, .operation = AND},
    {"aten.__or__", .arity = 2, .operation = OR},
    {"aten.eq", .arity = 2, .operation = COMPARE, .true_when = EQUAL},
    {"aten.ne", .arity = 2, .operation = COMPARE, .true_when = LESS | GREATER | UNORDERED},
    {"aten.lt", .arity = 2, .operation = COMPARE, .true_when = LESS},
    {"aten.le", .arity = 2, .operation = COMPARE, .true_when = LESS | EQUAL},
    {"aten.gt", .arity = 2, .operation = COMPARE, .true_when = GREATER},
    {"aten.ge", .arity = 2, .operation = COMPARE, .true_when = GREATER | EQUAL},
    {"aten.__not__", .arity = 1, .operation = COMPARE, .true_when = EQUAL},
    {"aten.Bool", .arity = 1, .operation = COMPARE, .true_when = LESS | GREATER | UNORDERED},
    {"aten.neg", .arity = 1, .operation = NEG},
    {"prim.abs", .arity = 1, .operation = ABS},
    {"aten.sqrt", .arity = 1, .operation = SQRT},
    {"aten.ceil", .arity = 1, .operation = CEIL},
    {"aten.floor", .arity = 1, .operation = FLOOR},
    {"aten.Int", .arity = 1, .operation = CONVERT},
    {"aten.Float", .arity = 1, .operation = CONVERT},
};

// TORCH_INT or TORCH_FLOAT; NOT_TORCH is no number, and leaves the op for run time.
typedef struct {
  TorchKind kind;
  int64_t whole;
  double real; // of an int too
} ScalarValue;

static ScalarValue whole(int64_t value) { return (ScalarValue){TORCH_INT, value, (double)value}; }
static ScalarValue real(double value) { return (ScalarValue){TORCH_FLOAT, 0, value}; }

static ScalarValue truncated(double value) {
  return value >= -0x1p63 && value < 0x1p63 ? whole((int64_t)value) : (ScalarValue){0};
}

static ScalarValue number_of(MlirAttribute constant) {
  if (constant.ptr && mlirAttributeIsABool(constant))
    return whole(mlirBoolAttrGetValue(constant));
  if (constant.ptr && mlirAttributeIsAInteger(constant))
    return whole(mlirIntegerAttrGetValueInt(constant));
  if (constant.ptr && mlirAttributeIsAFloat(constant))
    return real(mlirFloatAttrGetValueDouble(constant));
  return (ScalarValue){0};
}

static ScalarValue on_floats(const ScalarOp *op, double x, double y) {
  switch (op->operation) {
  case ADD:
    return real(x + y);
  case SUB:
    return real(x - y);
  case MUL:
    return real(x * y);
  case DIV:
    return y != 0 ? real(x / y) : (ScalarValue){0};
  case COMPARE:
    return whole((op->true_when & (x < y    ? LESS
                                   : x == y ? EQUAL
                                   : x > y  ? GREATER
                                            : UNORDERED)) != 0);
  case NEG:
    return real(-x);
  case ABS:
    return real(fabs(x));
  case SQRT:
    return x >= 0 ? real(sqrt(x)) : (ScalarValue){0};
  case CEIL:
    return truncated(ceil(x));
  case FLOOR:
    return truncated(floor(x));
  case CONVERT:
    return strcmp(op->stem, "aten.Int") == 0 ? truncated(x) : real(x);
  default:
    return (ScalarValue){0};
  }
}

// Division rounds down, as Python's does.
static ScalarValue divide(ScalarOpcode operation, int64_t x, int64_t y) {
  if (y == 0 || (x == INT64_MIN && y == -1))
    return (ScalarValue){0};
  bool rounded_up = x % y != 0 && (x < 0) != (y < 0);
  return whole(operation == FLOOR_DIV ? x / y - rounded_up : x % y + (rounded_up ? y : 0));
}

// Python's ints do not wrap, so a result that overflows is left for the lowering to report.
static ScalarValue on_ints(const ScalarOp *op, int64_t x, int64_t y) {
  int64_t exact = 0;
  switch (op->operation) {
  case ADD:
    return __builtin_add_overflow(x, y, &exact) ? (ScalarValue){0} : whole(exact);
  case SUB:
    return __builtin_sub_overflow(x, y, &exact) ? (ScalarValue){0} : whole(exact);
  case MUL:
    return __builtin_mul_overflow(x, y, &exact) ? (ScalarValue){0} : whole(exact);
  case FLOOR_DIV:
  case REMAINDER:
    return divide(op->operation, x, y);
  case MIN:
    return whole(x < y ? x : y);
  case MAX:
    return whole(x > y ? x : y);
  case AND:
    return whole(x & y);
  case OR:
    return whole(x | y);
  case COMPARE:
    return on_floats(op, x > y, y > x);
  case NEG:
    return x == INT64_MIN ? (ScalarValue){0} : whole(-x);
  case ABS:
    return x == INT64_MIN ? (ScalarValue){0} : whole(x < 0 ? -x : x);
  case CEIL:
  case FLOOR:
  case CONVERT:
    return whole(x);
  default:
    return on_floats(op, (double)x, (double)y);
  }
}

static const ScalarOp *find_scalar_op(const char *name, int arity) {
  for (const ScalarOp *op = scalar_ops; op < scalar_ops + COUNT(scalar_ops); op++) {
    size_t length = strlen(op->stem);
    if (op->arity == arity && strncmp(name, op->stem, length) == 0 &&
        (name[length] == '\0' || name[length] == '.'))
      return op;
  }
  return NULL;
}

MlirAttribute fold_scalar_op(MlirOperation op, const MlirAttribute *constants) {
  const char *name = torch_op_name(op);
  const ScalarOp *row = find_schema_row(name) ? find_scalar_op(name, operand_count(op)) : NULL;
  if (!row || result_count(op) != 1)
    return (MlirAttribute){0};
  ScalarValue x = number_of(constants[0]), y = row->arity == 2 ? number_of(constants[1]) : whole(0);
  if (!x.kind || !y.kind)
    return (MlirAttribute){0};
  ScalarValue folded = x.kind == TORCH_INT && y.kind == TORCH_INT ? on_ints(row, x.whole, y.whole)
                                                                  : on_floats(row, x.real, y.real);

  MlirContext context = mlirOperationGetContext(op);
  TorchKind kind = torch_kind(type_of(result(op, 0)));
  if (kind == TORCH_FLOAT && folded.kind)
    return mlirFloatAttrDoubleGet(context, mlirF64TypeGet(context), folded.real);
  if (kind == TORCH_INT && folded.kind == TORCH_INT)
    return mlirIntegerAttrGet(mlirIntegerTypeGet(context, 64), folded.whole);
  if (kind == TORCH_BOOL && folded.kind == TORCH_INT)
    return mlirBoolAttrGet(context, folded.whole != 0);
  return (MlirAttribute){0};
}
