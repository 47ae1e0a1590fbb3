// tallow-opt: mlir-opt with the torch dialect and Tallow's passes.
#include "Shim/Registration.h"

int main(int argc, char **argv) {
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  register_everything(registry);
  int status = run_opt(argc, argv, registry);
  mlirDialectRegistryDestroy(registry);
  return status;
}
