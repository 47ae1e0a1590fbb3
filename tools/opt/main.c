// tallow-opt: mlir-opt with the torch dialect and Tallow's passes.
#include "tallow/opt.h"

int main(int argc, char **argv) { return tallow_opt_main(argc, argv, (MlirDialectRegistry){NULL}); }
