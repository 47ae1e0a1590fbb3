// Ops that compute nothing: casts between types, lists and tuples, and assertions.
#include "Conversion/Lowering.h"

#include <inttypes.h>

// The driver checks the operand against the new type.
static void cast(Builder *b, Args *a) { give_item(b, a, operand_item(b, a, 0)); }

static void unpack(Builder *b, Args *a) { a->results = operand_item(b, a, 0).items; }

static void length(Builder *b, Args *a) {
  give_size(b, a, fixed(operand_item(b, a, 0).items.count));
}

static void element(Builder *b, Args *a) {
  Items items = operand_item(b, a, 0).items;
  int64_t index = arg_int(b, a, "idx|i");
  if (index < -items.count || index >= items.count)
    fail(b, "index %" PRId64 " is out of range for %d elements", index, items.count);
  give_item(b, a, items.at[index < 0 ? index + items.count : index]);
}

static void concatenate(Builder *b, Args *a) {
  enum { MAX_JOINED = 1 << 16 }; // a few ops that each double a list would fill the memory
  Item list = {ITEM_LIST, .items = COPY(b, operand_item(b, a, 0).items)};
  APPEND(b, list.items, operand_item(b, a, 1).items);
  if (list.items.count > MAX_JOINED)
    fail(b, "a joined list may have at most %d elements", MAX_JOINED);
  give_item(b, a, list);
}

static void assertion(Builder *b, Args *a) {
  MlirAttribute written = get_attr(a->op, "message");
  const char *message = a->schema ? arg_text(b, a, "assert_msg") : attr_string(written);
  b->subject = NULL; // the message is the program's own
  require_true(b, t_item(b, item_operand(b, operand_item(b, a, 0)), DTYPE_BOOL), message);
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
    {"prim.ListUnpack prim.TupleUnpack", .general = unpack},
    {"aten.len.t", .general = length},
    {"aten.__getitem__.t prim.TupleIndex", .general = element},
    {"aten.add.t", .general = concatenate},
    {"runtime.assert aten._assert_scalar", .general = assertion},
    {"aten.sym_constrain_range", .general = constrain_range},
    {"aten.sym_constrain_range_for_size", .general = constrain_range, .variant = IS_SIZE},
    {"bind_symbolic_shape"}, // `bind_symbols` has read it before the walk began
};

// A list of tensors has no builtin type to carry it between passes, so the pass that makes one also
// reads it.
const Family structure_family = {"casts, lists and assertions", .stages = TO_LINALG | TO_ARITH,
                                 ROWS(rows), .takes_limited_dtypes = true};
