// Refuses to write native code in a build that has no CPU back end.
#include "Target/LLVMCPU/Native.h"

#include <mlir-c/Diagnostics.h>

__attribute__((weak)) bool write_shared_object(MlirOperation module, const char *path) {
  (void)path;
  mlirEmitError(mlirOperationGetLocation(module), "this build has no CPU back end");
  return false;
}
