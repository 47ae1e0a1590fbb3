// Ops that compute nothing: casts between types, and assertions.
#include "Conversion/Lowering.h"

// The driver checks the operand against the new type.
static void cast(Builder *b, Args *a) { give_item(b, a, operand_item(b, a, 0)); }

static void assertion(Builder *b, Args *a) {
  MlirAttribute written = get_attr(a->op, "message");
  const char *message = a->schema ? arg_text(b, a, "assert_msg") : attr_string(written);
  b->subject = NULL; // the message is the program's own
  require_true(b, t_item(b, item_operand(b, operand_item(b, a, 0)), DTYPE_BOOL), message);
}

static void raise_exception(Builder *b, Args *a) {
  b->subject = NULL;
  require_true(b, s_bool(b, false), arg_text(b, a, "msg"));
}

// The value of a branch that raises, which is never read.
static void uninitialized(Builder *b, Args *a) {
  MlirType type = type_of(result(a->op, 0));
  if (!is_torch_tensor(type)) {
    give_item(b, a, item_from_builtin(b, s_number(b, convert_type(b, type), 0), type));
    return;
  }
  Shape shape = {0};
  Ints sizes = shape_of_type(b, convert_type(b, type));
  for (int d = 0; d < sizes.count; d++)
    shape_push(b, &shape, fixed(sizes.at[d] == DYNAMIC ? 0 : sizes.at[d]));
  give(b, a, t_empty(b, shape, tensor_info(type).dtype));
}

enum { IS_SIZE = 1 };

static void constrain_range(Builder *b, Args *a) {
  static const char message[] = "the number must be in its range";
  Size number = arg_size(b, a, "size");
  Size least = arg_size_or(b, a, "min", a->variant == IS_SIZE ? fixed(0) : number);
  require(b, number, GE, least, message);
  require(b, number, LE, arg_size_or(b, a, "max", number), message);
}

static const Lowering rows[] = {
    {"tensor_static_info_cast prim.unchecked_cast", .general = cast},
    {"runtime.assert aten._assert_scalar", .general = assertion},
    {"prim.RaiseException", .general = raise_exception},
    {"prim.Uninitialized", .general = uninitialized},
    {"aten.sym_constrain_range", .general = constrain_range},
    {"aten.sym_constrain_range_for_size", .general = constrain_range, .variant = IS_SIZE},
    {"bind_symbolic_shape"}, // `bind_symbols` has read it before the walk began
};

const Family structure_family = {"casts and assertions", .stages = TO_LINALG | TO_ARITH, ROWS(rows),
                                 .takes_limited_dtypes = true};
