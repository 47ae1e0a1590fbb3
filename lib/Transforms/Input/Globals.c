// Lowers ml_program's globals. One that nothing stores to is a constant. Any other is state: a
// parameter of each function that uses it, and a result of each that stores to it.
#include "Analysis/Generate.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Control.h"
#include "Support/Scalar.h"
#include "Transforms/Input/Input.h"

#include "tallow/abi.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static const char store[] = "ml_program.global_store";

typedef struct {
  const char *name;
  MlirType type;
  MlirAttribute initial; // or null
} Global;

static bool refers_to(MlirOperation op, const Global *global) {
  return is_listed(op, "ml_program.global_load ml_program.global_load_const "
                       "ml_program.global_store") &&
         strcmp(mlirSymbolRefAttrGetRootReference(get_attr(op, "global")).data, global->name) == 0;
}

static Ops accesses_under(Builder *b, MlirOperation root, const Global *global) {
  Ops ops = ops_under(b, root);
  Ops accesses = {0};
  for (int i = 0; i < ops.count; i++)
    if (refers_to(ops.at[i], global))
      PUSH(b, accesses, ops.at[i]);
  return accesses;
}

static bool stores_under(Builder *b, MlirOperation root, const Global *global) {
  return only_listed(b, accesses_under(b, root, global), store).count;
}

static MlirValue initial_value(Builder *b, const Global *global) {
  MlirAttribute value = global->initial;
  if (!value.ptr || !same_type(mlirAttributeGetType(value), global->type) ||
      !(mlirAttributeIsADenseElements(value) || mlirAttributeIsADenseResourceElements(value) ||
        mlirAttributeIsAInteger(value) || mlirAttributeIsAFloat(value)))
    fail(b, "the global '%s' needs a value of its type, such as a dense_resource", global->name);
  return build_value_with(b, "arith.constant", global->type, (Values){0}, ATTRS({"value", value}));
}

//===- From loads and stores to values --------------------------------------------------------===//

static MlirValue promote(Builder *b, MlirBlock block, const Global *global, MlirValue current);

// Makes a loop or a branch carry the global, and gives its value afterwards.
static MlirValue carry_through(Builder *b, MlirOperation op, const Global *global,
                               MlirValue current) {
  if (!is_listed(op, "scf.for scf.if scf.while"))
    fail(b, "cannot store to a global inside '%s'", op_name(op));
  bool loops = !op_is(op, "scf.if");
  Values operands = operands_of(b, op);
  if (loops)
    PUSH(b, operands, current);
  Types types = types_of(b, results_of(b, op));
  PUSH(b, types, global->type);
  MlirOperation wider = build_like(b, op, operands, types);
  for (int i = 0; i < mlirOperationGetNumRegions(op); i++) {
    mlirRegionTakeBody(mlirOperationGetRegion(wider, i), mlirOperationGetRegion(op, i));
    if (!region_block(wider, i).ptr) {
      move_to_end(b, add_block(b, wider, i, (Types){0}));
      build_effect(b, "scf.yield", (Values){0});
    }
    MlirBlock block = region_block(wider, i);
    MlirValue first = loops ? mlirBlockAddArgument(block, global->type, b->loc) : current;
    MlirValue last = promote(b, block, global, first);
    Values yielded = yielded_values(b, block);
    PUSH(b, yielded, last);
    mlirOperationSetOperands(mlirBlockGetTerminator(block), yielded.count, yielded.at);
  }
  replace_op(op, (Values){results_of(b, wider).at, types.count - 1});
  return result(wider, types.count - 1);
}

// Takes the global's value at the start of the block, and gives that at its end.
static MlirValue promote(Builder *b, MlirBlock block, const Global *global, MlirValue current) {
  Ops ops = ops_in(b, block);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    move_before(b, op);
    if (refers_to(op, global) && op_is(op, store)) {
      current = operand(op, 0);
      mlirOperationDestroy(op);
    } else if (stores_under(b, op, global)) {
      current = carry_through(b, op, global, current);
    } else {
      Ops loads = refers_to(op, global) ? (Ops){&op, 1} : accesses_under(b, op, global);
      for (int j = 0; j < loads.count; j++)
        replace_op(loads.at[j], VALUES(current));
    }
  }
  return current;
}

//===- State ----------------------------------------------------------------------------------===//

static Attr state_name(Builder *b, const char *name) {
  return (Attr){ATTR_NAME, string_attr(b, format(b, TALLOW_STATE_PREFIX "%s", name))};
}

// The seed stays the last parameter.
static MlirValue take_state(Builder *b, MlirOperation function, const char *name, MlirType type) {
  int count = (int)mlirBlockGetNumArguments(body_of(function));
  MlirAttribute seed = string_attr(b, TALLOW_SEED_NAME);
  bool is_seeded =
      count && get_signature_attr(function, "arg_attrs", count - 1, ATTR_NAME).ptr == seed.ptr;
  MlirValue state = mlirBlockInsertArgument(body_of(function), count - is_seeded, type, b->loc);
  update_function_type(b, function);
  set_signature_attr(b, function, "arg_attrs", count - is_seeded, state_name(b, name));
  if (is_seeded)
    set_signature_attr(b, function, "arg_attrs", count, (Attr){ATTR_NAME, seed});
  return state;
}

static void give_state(Builder *b, MlirOperation function, const char *name, MlirValue value) {
  Values results = yielded_values(b, body_of(function));
  PUSH(b, results, value);
  mlirOperationSetOperands(mlirBlockGetTerminator(body_of(function)), results.count, results.at);
  update_function_type(b, function);
  set_signature_attr(b, function, "res_attrs", results.count - 1, state_name(b, name));
}

static bool starts_as_zeros(Builder *b, const Global *global) {
  MlirAttribute zero = get_attr(definer(s_int(b, global->type, 0)), "value");
  return !global->initial.ptr || global->initial.ptr == zero.ptr;
}

// State starts as zeros. A global that starts otherwise has a flag, which says that it has been
// set.
static void make_state(Builder *b, MlirOperation function, const Global *global) {
  bool is_scalar = !mlirTypeIsAShaped(global->type);
  MlirType stored = is_scalar ? tensor_type((Ints){0}, global->type) : global->type;
  if (!is_public(function) || mlirBlockGetNextInRegion(body_of(function)).ptr)
    fail(b, "a function that uses a mutable global must be public, and have one block");
  if (!mlirTypeIsARankedTensor(stored) || !mlirShapedTypeHasStaticShape(stored) ||
      !(is_float(stored) || mlirTypeIsAInteger(element_type(stored))))
    fail(b, "the mutable global '%s' must hold real numbers, in a static shape", global->name);
  bool stores = stores_under(b, function, global);
  MlirValue state = take_state(b, function, global->name, stored);
  move_to_start(b, body_of(function));
  MlirValue value = is_scalar ? read_at(b, state, (Values){0}) : state;
  const char *flag = starts_as_zeros(b, global) ? NULL : format(b, "%s.is_set", global->name);
  if (flag) {
    MlirValue is_set = take_state(b, function, flag, tensor_type((Ints){0}, int_type(b, 1)));
    Control branch = begin_if(b, read_at(b, is_set, (Values){0}), TYPES(global->type));
    begin_else(b, &branch, VALUES(value));
    value = end_control(b, &branch, VALUES(initial_value(b, global))).at[0];
  }
  value = promote(b, body_of(function), global, value);
  if (!stores)
    return;
  move_before(b, mlirBlockGetTerminator(body_of(function)));
  give_state(b, function, global->name, is_scalar ? build_splat(b, (Values){0}, value) : value);
  if (flag)
    give_state(b, function, flag, build_splat(b, (Values){0}, s_bool(b, true)));
}

//===- The module -----------------------------------------------------------------------------===//

static void lower_global(Builder *b, MlirOperation module, MlirOperation op) {
  const Global global = {attr_string(get_attr(op, "sym_name")),
                         mlirTypeAttrGetValue(get_attr(op, "type")), get_attr(op, "value")};
  bool is_state = stores_under(b, module, &global);
  Ops functions = functions_in(b, module);
  for (int i = 0; i < functions.count; i++) {
    Ops accesses = accesses_under(b, functions.at[i], &global);
    if (!accesses.count)
      continue;
    b->loc = mlirOperationGetLocation(accesses.at[0]);
    if (is_state) {
      make_state(b, functions.at[i], &global);
      continue;
    }
    move_to_start(b, body_of(functions.at[i]));
    MlirValue constant = initial_value(b, &global);
    for (int j = 0; j < accesses.count; j++)
      replace_op(accesses.at[j], VALUES(constant));
  }
}

// An ml_program.func is a func.func under another name.
static void lower_function(Builder *b, MlirOperation op) {
  move_before(b, op);
  Attrs attrs = {0};
  static const char *const names[] = {"sym_name", "sym_visibility", "function_type", "arg_attrs",
                                      "res_attrs"};
  for (int i = 0; i < COUNT(names); i++)
    PUSH(b, attrs, (Attr){names[i], get_attr(op, names[i])});
  MlirOperation function = build_op(b, (OpSpec){"func.func", .attrs = attrs, .regions = 1});
  mlirRegionTakeBody(mlirOperationGetRegion(function, 0), mlirOperationGetRegion(op, 0));
  mlirOperationDestroy(op);
  Ops returns = only_listed(b, ops_under(b, function), "ml_program.return");
  for (int i = 0; i < returns.count; i++) {
    move_before(b, returns.at[i]);
    build_effect(b, "func.return", operands_of(b, returns.at[i]));
    mlirOperationDestroy(returns.at[i]);
  }
}

void lower_globals(Builder *b, MlirOperation module) {
  Ops functions = only_listed(b, ops_in(b, body_of(module)), "ml_program.func");
  for (int i = 0; i < functions.count; i++)
    lower_function(b, functions.at[i]);
  Ops globals = only_listed(b, ops_in(b, body_of(module)), "ml_program.global");
  for (int i = 0; i < globals.count; i++) {
    lower_global(b, module, globals.at[i]);
    mlirOperationDestroy(globals.at[i]);
  }
  Ops left = only_listed(b, ops_under(b, module), "ml_program.");
  if (left.count) {
    move_before(b, left.at[0]);
    fail(b, "cannot compile '%s': graph regions and their tokens are not supported",
         op_name(left.at[0]));
  }
}
