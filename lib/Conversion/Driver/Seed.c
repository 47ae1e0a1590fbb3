// Gives a function with random ops its seed argument, and tells their draws apart.
#include "Conversion/Driver/Driver.h"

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
