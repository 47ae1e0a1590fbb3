// The entry points through which the tools and the C API get every dialect and pass.
#include "Shim/Registration.h"
#include "Shim/Internal.h"

#include <mlir/CAPI/IR.h>
#include <mlir/InitAllDialects.h>
#include <mlir/InitAllExtensions.h>
#include <mlir/InitAllPasses.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>
#include <mutex>

static void register_passes_once() {
  // MLIR keeps passes in one table for the whole process, with no lock.
  static std::once_flag once;
  std::call_once(once, [] {
    mlir::registerAllPasses();
    tallow::register_passes();
  });
}

bool register_another_pass(const PassInfo *pass) {
  register_passes_once();
  return tallow::register_pass(*pass);
}

void register_everything(MlirDialectRegistry registry) {
  register_passes_once();
  mlir::registerAllDialects(*unwrap(registry));
  mlir::registerAllExtensions(*unwrap(registry));
  tallow::register_dialects(*unwrap(registry));
}

int run_opt(int argc, char **argv, MlirDialectRegistry registry) {
  return mlir::asMainReturnCode(
      mlir::MlirOptMain(argc, argv, "Tallow's optimizer driver\n", *unwrap(registry)));
}
