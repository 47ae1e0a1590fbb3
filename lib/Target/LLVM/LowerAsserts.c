// tallow-cpu-lower-asserts: makes a failed cf.assert return its message, where upstream would
// abort.
#include "Dialect/Tallow/Attributes.h"
#include "Support/Pass.h"
#include "Target/Host/LlvmOps.h"

#include <string.h>

static MlirValue error_of(Builder *b, MlirOperation module, MlirOperation check, int *count) {
  MlirOperation comparison = definer(operand(check, 0));
  if (get_attr(check, ATTR_FORWARDS_ERROR).ptr && op_is(comparison, "llvm.icmp"))
    return operand(comparison, 0);
  const char *message = assert_message(b, check);
  return address_of(b, define_bytes(b, module, "error", count, message, strlen(message) + 1));
}

static void lower(Builder *b, MlirOperation module, MlirOperation check, int *count) {
  MlirOperation function = mlirOperationGetParentOperation(check);
  move_before(b, check);
  if (!op_is(function, "llvm.func"))
    fail(b, "this assertion is not directly in an llvm.func: run convert-scf-to-cf first");
  MlirBlock rest = mlirBlockCreate(0, NULL, NULL);
  mlirRegionInsertOwnedBlockAfter(mlirOperationGetRegion(function, 0), b->cursor.block, rest);
  for (MlirOperation op = mlirOperationGetNextInBlock(check); op.ptr;
       op = mlirOperationGetNextInBlock(check)) {
    mlirOperationRemoveFromParent(op);
    mlirBlockAppendOwnedOperation(rest, op);
  }
  MlirBlock failure = add_block(b, function, 0, (Types){0});
  build_op(b, (OpSpec){"llvm.cond_br", VALUES(operand(check, 0)), .segments = INTS(1, 0, 0),
                       .successors = BLOCKS(rest, failure),
                       .attrs = ATTRS({"branch_weights", dense_i32_attr(b, INTS(1 << 20, 1))})});
  move_to_end(b, failure);
  build_effect(b, "llvm.return", VALUES(error_of(b, module, check, count)));
  mlirOperationDestroy(check);
}

static void run(Builder *b, MlirOperation module) {
  Ops checks = only_listed(b, ops_under(b, module), "cf.assert");
  int count = 0;
  for (int i = checks.count - 1; i >= 0; i--) // backwards, so that each op is moved only once
    lower(b, module, checks.at[i], &count);
}

const PassInfo lower_asserts_pass = {
    "tallow-cpu-lower-asserts", .summary = "Return the message of a failed assertion to the caller",
    .apply = run, .needs_module = true};
