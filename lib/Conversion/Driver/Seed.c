// Gives a function with random ops its seed argument, and tells their draws apart.
#include "Conversion/Driver/Driver.h"

#include <mlir-c/BuiltinAttributes.h>

// An scf.while from torch.prim.Loop counts its trips in the first value that it carries.
static bool counts_trips(MlirOperation loop, MlirBlock block) {
  if (block.ptr != region_block(loop, 1).ptr || mlirBlockGetNumArguments(block) == 0)
    return false;
  MlirOperation end = mlirBlockGetTerminator(block);
  if (!end.ptr)
    return true; // it is being lowered right now
  MlirOperation next = definer(operand(end, 0));
  int64_t step = 0;
  return op_is(next, "arith.addi") &&
         same_value(operand(next, 0), mlirBlockGetArgument(block, 0)) &&
         constant_int(operand(next, 1), &step) && step == 1;
}

static MlirValue trip_number(Builder *b, Conversion *c, MlirOperation loop, MlirBlock body) {
  if (op_is(loop, "torch.prim.Loop"))
    return item_operand(b, item_of(b, c, mlirBlockGetArgument(body, 0))).value;
  if (!op_is(loop, "scf.for") && !(op_is(loop, "scf.while") && counts_trips(loop, body)))
    fail(b, "it cannot draw fresh numbers in each run of this %s", op_name(loop));
  return s_from_index(b, s_to_index(b, mlirBlockGetArgument(body, 0)), DTYPE_I64);
}

RandomStream open_random_stream(Builder *b, const Args *a) {
  Conversion *c = a->conversion;
  RandomStream stream = {.number = c->streams++};
  MlirBlock block = b->cursor.block;
  MlirOperation owner = mlirBlockGetParentOperation(block);
  while (!op_is(owner, "func.func")) {
    if (!op_is(owner, "scf.if") && !op_is(owner, "torch.prim.If"))
      PUSH(b, stream.trips, trip_number(b, c, owner, block));
    block = mlirOperationGetBlock(owner);
    owner = mlirBlockGetParentOperation(block);
  }
  if (!is_public(owner) && !c->goal.dry_run)
    fail(b, "a private function cannot draw random numbers: inline it first");
  if (!c->seed.ptr)
    c->seed = mlirBlockAddArgument(block, int_type(b, 64), mlirOperationGetLocation(owner));
  stream.seed = c->seed;
  return stream;
}

void declare_seed(Builder *b, const Conversion *c, MlirOperation function) {
  if (!c->seed.ptr)
    return;
  update_function_type(b, function);
  set_signature_attr(b, function, "arg_attrs", (int)mlirBlockArgumentGetArgNumber(c->seed),
                     (Attr){"tallow.name", string_attr(b, "tallow.seed")});
}

//===- convert-torch-conversion-to-mlprogram ------------------------------------------------===//

static const char global_seed[] = "global_seed";

// One step of Knuth's linear congruential generator for MMIX.
static MlirValue next_seed(Builder *b, MlirType type) {
  Attr symbol = {"global", symbol_attr(b, global_seed)};
  MlirValue held = build_value_with(b, "ml_program.global_load", type, (Values){0}, ATTRS(symbol));
  MlirValue seed = build_value(b, "tensor.extract", int_type(b, 64), VALUES(held));
  seed = s_with_int(b, "arith.muli", seed, INT64_C(6364136223846793005));
  seed = s_with_int(b, "arith.addi", seed, INT64_C(1442695040888963407));
  held = build_value(b, "tensor.insert", type, VALUES(seed, held));
  build_op(b, (OpSpec){"ml_program.global_store", VALUES(held), .attrs = ATTRS(symbol)});
  return seed;
}

void keep_seed_in_global(Builder *b, MlirOperation module) {
  Ops ops = only_listed(b, ops_under(b, module), "torch_c.get_next_seed");
  MlirType type = tensor_type((Ints){0}, int_type(b, 64));
  MlirSymbolTable symbols = mlirSymbolTableCreate(module);
  bool is_declared = mlirSymbolTableLookup(symbols, string_ref(global_seed)).ptr != NULL;
  mlirSymbolTableDestroy(symbols);
  if (ops.count && !is_declared) {
    move_to_start(b, body_of(module));
    MlirAttribute zero = mlirDenseElementsAttrSplatGet(type, int_attr(b, 64, 0));
    build_op(b, (OpSpec){"ml_program.global",
                         .attrs = ATTRS({"sym_name", string_attr(b, global_seed)},
                                        {"sym_visibility", string_attr(b, "private")},
                                        {"type", mlirTypeAttrGet(type)},
                                        {"is_mutable", unit_attr(b)}, {"value", zero})});
  }
  for (int i = 0; i < ops.count; i++) {
    move_before(b, ops.at[i]);
    replace_op(ops.at[i], VALUES(next_seed(b, type)));
  }
}
