// An opt tool with Tallow's dialect and passes, and with a pass of its own that swaps activations.
//
//   outside-opt model.mlir --swap-relu=for=silu --tallow-cpu-pipeline
#include <tallow/opt.h>

#include <mlir-c/BuiltinTypes.h>
#include <mlir-c/Diagnostics.h>
#include <stdio.h>
#include <stdlib.h>

static MlirStringRef ref(const char *text) { return mlirStringRefCreateFromCString(text); }

static bool holds_floats(MlirValue value) {
  TallowTensorType tensor;
  return tallow_tensor_type_read(mlirValueGetType(value), &tensor) &&
         !mlirTypeIsNull(tensor.element) && mlirTypeIsAFloat(tensor.element);
}

// Other activations would turn integers into floats, so those keep their relu.
static MlirWalkResult swap_op(MlirOperation op, void *name) {
  if (!mlirStringRefEqual(mlirIdentifierStr(mlirOperationGetName(op)), ref("torch.aten.relu")) ||
      !holds_floats(mlirOperationGetOperand(op, 0)))
    return MlirWalkResultAdvance;
  MlirValue input = mlirOperationGetOperand(op, 0), output = mlirOperationGetResult(op, 0);
  MlirType type = mlirValueGetType(output);
  MlirOperationState state = mlirOperationStateGet(ref(name), mlirOperationGetLocation(op));
  mlirOperationStateAddOperands(&state, 1, &input);
  mlirOperationStateAddResults(&state, 1, &type);
  MlirOperation replacement = mlirOperationCreate(&state);
  mlirBlockInsertOwnedOperationBefore(mlirOperationGetBlock(op), op, replacement);
  mlirValueReplaceAllUsesOfWith(output, mlirOperationGetResult(replacement, 0));
  mlirOperationDestroy(op);
  return MlirWalkResultAdvance;
}

static bool swap_relu(MlirOperation root, const char *const *options, void *user) {
  (void)user;
  char name[128];
  (void)snprintf(name, sizeof name, "torch.aten.%s", options[0]);
  if (!mlirContextIsRegisteredOperation(mlirOperationGetContext(root), ref(name))) {
    mlirEmitError(mlirOperationGetLocation(root), "`for` must name an ATen op");
    return false;
  }
  mlirOperationWalk(root, swap_op, name, MlirWalkPostOrder);
  return true;
}

static const TallowPass swap_relu_pass = {
    .name = "swap-relu",
    .summary = "Replace each relu of floats with another activation",
    .run = swap_relu,
    .options = {{"for", "An ATen op that takes one tensor", "silu"}},
};

int main(int argc, char **argv) {
  if (!tallow_register_pass(&swap_relu_pass))
    return EXIT_FAILURE;
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  tallow_register(registry); // dialects of your own go into the same registry
  int status = tallow_opt_main(argc, argv, registry);
  mlirDialectRegistryDestroy(registry);
  return status;
}
