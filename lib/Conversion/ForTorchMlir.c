// torch-prepare-for-torch-mlir: removes what torch-mlir parses, but none of its back ends lowers.
#include "Dialect/Torch/Torch.h"
#include "Support/Inspect.h"
#include "Support/Pass.h"

// Ops with the same operands and the same meaning.
static const struct {
  const char *op, *synonym;
} synonyms[] = {
    {"torch.aten.__and__.Tensor", "torch.aten.bitwise_and.Tensor"},
    {"torch.aten.__or__.Tensor", "torch.aten.bitwise_or.Tensor"},
    {"torch.aten.__xor__.Tensor", "torch.aten.bitwise_xor.Tensor"},
};

static MlirValue respelled(Builder *b, MlirOperation op) {
  if (op_is(op, "torch.aten.__not__"))
    return build_value(b, "torch.aten.ne.bool", type_of(result(op, 0)),
                       VALUES(operand(op, 0), build_torch_bool(b, true)));
  for (int i = 0; i < COUNT(synonyms); i++)
    if (op_is(op, synonyms[i].op))
      return build_value(b, synonyms[i].synonym, type_of(result(op, 0)), operands_of(b, op));
  return (MlirValue){0};
}

static void prepare(Builder *b, MlirOperation root) {
  Ops ops = ops_under(b, root);
  for (int i = ops.count - 1; i >= 0; i--) {
    MlirOperation op = ops.at[i];
    move_before(b, op);
    MlirValue same = respelled(b, op);
    if (same.ptr)
      replace_op(op, VALUES(same));
    else if (op_is(op, "torch.bind_symbolic_shape") ||
             (op_is(op, "torch.symbolic_int") && !is_used(result(op, 0))))
      mlirOperationDestroy(op);
  }
}

const PassInfo prepare_for_torch_mlir_pass = {
    "torch-prepare-for-torch-mlir",
    .summary = "Drop symbolic shapes, and respell the ops that torch-mlir's back ends lack",
    .apply = prepare};
