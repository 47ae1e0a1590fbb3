// Lowers TOSA with upstream's passes. They run only on a module that has any, since they would cost
// every other compile time, and would canonicalize its IR.
#include "Transforms/Input/Input.h"

#include <mlir-c/Pass.h>

static const char pipeline[] =
    "builtin.module(tosa-to-mlprogram,func.func("
    "tosa-infer-shapes,tosa-optional-decompositions,canonicalize,tosa-make-broadcastable,"
    "tosa-to-scf,tosa-to-linalg-named,canonicalize,tosa-to-linalg,"
    "tosa-to-arith{include-apply-rescale=true},tosa-to-tensor,canonicalize,cse))";

static void ignore_text(MlirStringRef text, void *unused) { (void)text, (void)unused; }

void lower_tosa(Builder *b, MlirOperation module) {
  if (!only_listed(b, ops_under(b, module), "tosa.").count)
    return;
  MlirPassManager manager = mlirPassManagerCreate(b->context);
  bool parsed = mlirLogicalResultIsSuccess(mlirParsePassPipeline(
      mlirPassManagerGetAsOpPassManager(manager), string_ref(pipeline), ignore_text, NULL));
  bool succeeded = parsed && mlirLogicalResultIsSuccess(mlirPassManagerRunOnOp(manager, module));
  mlirPassManagerDestroy(manager);
  if (!parsed)
    fail(b, "this tool has not registered MLIR's passes for TOSA");
  if (!succeeded)
    give_up(b);
  Ops left = only_listed(b, ops_under(b, module), "tosa.");
  if (left.count) {
    move_before(b, left.at[0]);
    fail(b, "MLIR's passes do not lower this '%s'", op_name(left.at[0]));
  }
}
