// tallow-opt: mlir-opt with the torch dialect and Tallow's passes.
#include "tallow/opt.h"

int main(int argc, char **argv) {
  MlirDialectRegistry registry = mlirDialectRegistryCreate();
  tallow_register(registry);
  int status = tallow_opt_main(argc, argv, registry);
  mlirDialectRegistryDestroy(registry);
  return status;
}
