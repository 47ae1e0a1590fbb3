// tallow-split-routines: cuts a long entry point into functions that run one after another. LLVM's
// time for a function grows with the square of its calls, and an entry point has one for every
// launch.
//
// A value that crosses a cut travels through a slot of a frame on the entry point's stack.
#include "Analysis/Dataflow.h"
#include "Support/Pass.h"
#include "Target/Host/Host.h"
#include "Target/Host/LlvmOps.h"

#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Dialect/LLVM.h>
#include <stdlib.h>
#include <string.h>

enum { FRAME_SLOT_BYTES = 16 };

typedef struct {
  MlirOperation module, entry_point;
  MlirValue frame; // as the entry point has it
  Map slots;       // from a value to its offset
  size_t frame_bytes;
  Blocks parts;
} Splitter;

static bool is_literal(MlirOperation op) {
  return op.ptr && result_count(op) == 1 && !operand_count(op) && !mlirOperationGetNumRegions(op);
}

// The two types that memory cannot hold until they are converted to the LLVM dialect.
static MlirType stored_type(Builder *b, MlirType type) {
  if (!is_complex(type))
    return mlirTypeIsAIndex(type) ? int_type(b, 64) : type;
  MlirType part = mlirComplexTypeGetElementType(type);
  return mlirLLVMStructTypeLiteralGet(b->context, 2, (MlirType[]){part, part}, false);
}

static MlirValue as_type(Builder *b, MlirValue value, MlirType type) {
  if (same_type(type_of(value), type))
    return value;
  return build_value(b, "builtin.unrealized_conversion_cast", type, VALUES(value));
}

// The first request has the value stored at the end of the block that defines it.
static size_t slot_of(Builder *b, Splitter *s, MlirValue value) {
  size_t *slot = map_get(&s->slots, value.ptr);
  if (slot)
    return *slot;
  slot = NEW(b, size_t, 1);
  *slot = s->frame_bytes;
  s->frame_bytes += FRAME_SLOT_BYTES;
  map_put(b, &s->slots, value.ptr, slot);
  MlirBlock home = block_of(value);
  MlirValue frame =
      home.ptr == body_of(s->entry_point).ptr ? s->frame : mlirBlockGetArgument(home, 0);
  Cursor saved = move_to_end(b, home);
  store_field(b, as_type(b, value, stored_type(b, type_of(value))), frame, *slot);
  b->cursor = saved;
  return *slot;
}

static MlirValue import_value(Builder *b, Splitter *s, MlirValue value) {
  if (is_literal(definer(value)))
    return result(insert_op(b, mlirOperationClone(definer(value))), 0);
  MlirValue offset = s_i64(b, (int64_t)slot_of(b, s, value));
  MlirValue address = offset_pointer(b, mlirBlockGetArgument(b->cursor.block, 0), offset);
  MlirValue stored = build_value(b, "llvm.load", stored_type(b, type_of(value)), VALUES(address));
  return as_type(b, stored, type_of(value));
}

// `imports` holds what stands for outside values in the part at the cursor.
static void move_to_part(Builder *b, Splitter *s, MlirOperation op, Map *imports) {
  Values used = values_used_by(b, op);
  for (int i = 0; i < used.count; i++)
    if (block_of(used.at[i]).ptr != b->cursor.block.ptr && !map_get(imports, used.at[i].ptr))
      map_put(b, imports, used.at[i].ptr, import_value(b, s, used.at[i]).ptr);
  mlirOperationRemoveFromParent(op);
  replace_inputs(b, insert_op(b, op), imports);
}

static const char *part_name(Builder *b, const Splitter *s, int position) {
  return format(b, "part.%d.of.%s", position, attr_string(get_attr(s->entry_point, "sym_name")));
}

// No cut comes just before an assertion, which finds a forwarded error through its condition.
static void fill_parts(Builder *b, Splitter *s, Ops ops, int least_ops) {
  Map imports = {0};
  int count = 0;
  for (int i = 0; i < ops.count; i++) {
    if (is_literal(ops.at[i]) || op_is(ops.at[i], "llvm.alloca"))
      continue;
    if (!s->parts.count || (count >= least_ops && !op_is(ops.at[i], "cf.assert"))) {
      const char *name = part_name(b, s, s->parts.count);
      PUSH(b, s->parts, body_of(begin_llvm_function(b, s->module, name, TYPES(pointer_type(b)))));
      imports = (Map){0};
      count = 0;
    }
    move_to_part(b, s, ops.at[i], &imports);
    count++;
  }
}

// The stack memory stays in the entry point, and so do the size of that and the null that it
// returns.
static bool can_split(Builder *b, MlirOperation entry_point) {
  Ops ops = ops_in(b, body_of(entry_point));
  for (int i = 0; i < ops.count; i++)
    if ((op_is(ops.at[i], "llvm.alloca") || i == ops.count - 1) &&
        (operand_count(ops.at[i]) != 1 || !is_literal(definer(operand(ops.at[i], 0)))))
      return false;
  return !mlirBlockGetNextInRegion(body_of(entry_point)).ptr;
}

static void split(Builder *b, MlirOperation module, MlirOperation entry_point, int least_ops) {
  MlirBlock body = body_of(entry_point);
  Ops ops = ops_in(b, body);
  if (ops.count <= 2 * (int64_t)least_ops || !can_split(b, entry_point))
    return;
  MlirOperation terminator = ops.at[--ops.count];
  move_before(b, terminator);
  Splitter s = {module, entry_point, stack_memory(b, 0)};
  fill_parts(b, &s, ops, least_ops);

  move_before(b, definer(s.frame));
  mlirOperationSetOperand(definer(s.frame), 0, s_i64(b, (int64_t)s.frame_bytes));
  for (int i = 0; i < s.parts.count; i++) {
    move_to_end(b, s.parts.at[i]);
    build_effect(b, "llvm.return", VALUES(null_pointer(b)));
    move_to_end(b, body);
    forward_error(b, call_function(b, part_name(b, &s, i), pointer_type(b), VALUES(s.frame)));
  }
  mlirOperationRemoveFromParent(terminator);
  mlirBlockAppendOwnedOperation(body, terminator);
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  char *end = NULL;
  long least_ops = strtol(options[0], &end, 10);
  if (*end || least_ops < 1 || least_ops > INT32_MAX)
    fail(b, "ops must be a positive number, not '%s'", options[0]);
  Ops functions = ops_in(b, body_of(module));
  for (int i = 0; i < functions.count; i++) {
    MlirOperation function = functions.at[i];
    if (op_is(function, "llvm.func") && body_of(function).ptr &&
        strncmp(attr_string(get_attr(function, "sym_name")), ENTRY_POINT_PREFIX,
                strlen(ENTRY_POINT_PREFIX)) == 0)
      split(b, module, function, (int)least_ops);
  }
}

const PassInfo split_routines_pass = {
    "tallow-split-routines",
    .summary = "Cut long entry points into functions that LLVM compiles quickly", .run = run,
    .needs_module = true, .options = {{"ops", "about how many ops each function gets", "400"}}};
