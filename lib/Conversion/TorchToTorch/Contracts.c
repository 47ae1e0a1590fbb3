// Checks what a back end may assume of its input, at the torch level and at that of linalg.
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"

static void check_values(Builder *b, Values values, void (*check)(Builder *b, MlirType type)) {
  for (int i = 0; i < values.count; i++)
    check(b, type_of(values.at[i]));
}

static void check_op(Builder *b, MlirOperation op, void (*check)(Builder *b, MlirType type)) {
  b->loc = mlirOperationGetLocation(op);
  b->subject = torch_op_name(op) ? torch_op_name(op) : op_name(op);
  check_values(b, results_of(b, op), check);
  for (int region = 0; region < mlirOperationGetNumRegions(op); region++)
    for (MlirBlock block = region_block(op, region); block.ptr;
         block = mlirBlockGetNextInRegion(block))
      check_values(b, arguments_of(b, block), check);
}

// A list's element type may leave things open, since each element has a type of its own.
static void check_torch_type(Builder *b, MlirType type) {
  static const char prefix[] = "the backend contract";
  if (holds_kind(type, TORCH_TENSOR))
    fail(b, "%s needs value semantics, but it has %s: run torch-functionalize", prefix,
         type_text(b, type));
  TensorInfo info = tensor_info(type);
  if (is_torch_tensor(type) && (!info.ranked || info.dtype == DTYPE_UNKNOWN))
    fail(b, "%s needs a known rank and dtype, but it has %s", prefix, type_text(b, type));
  if (torch_kind(type) == TORCH_ANY || torch_kind(type) == TORCH_UNION)
    fail(b, "%s has no place for %s", prefix, type_text(b, type));
}

void verify_backend_contract(Builder *b, MlirOperation root) {
  Ops ops = ops_under(b, root);
  check_op(b, root, check_torch_type);
  for (int i = 0; i < ops.count; i++) {
    check_op(b, ops.at[i], check_torch_type);
    if (op_is(ops.at[i], "torch.operator") && !find_schema(b, torch_op_name(ops.at[i])))
      fail(b, "the backend contract has no place for the unknown operator \"%s\"",
           attr_string(get_attr(ops.at[i], "name")));
  }
}

static void check_builtin_type(Builder *b, MlirType type) {
  if (torch_kind(type) != NOT_TORCH)
    fail(b, "linalg on tensors has no place for %s", type_text(b, type));
}

void verify_linalg_contract(Builder *b, MlirOperation root) {
  static const char allowed[] = "builtin.module func. linalg. tensor. sparse_tensor. arith. math. "
                                "complex. affine. scf. cf. ub. ml_program. tm_tensor.";
  Ops ops = ops_under(b, root);
  check_op(b, root, check_builtin_type);
  for (int i = 0; i < ops.count; i++) {
    check_op(b, ops.at[i], check_builtin_type);
    if (!is_listed(ops.at[i], allowed))
      fail(b, "linalg on tensors has no place for this op");
  }
}
