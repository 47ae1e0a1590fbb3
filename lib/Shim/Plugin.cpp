// The entry points that mlir-opt's --load-dialect-plugin and --load-pass-plugin look for.
#include "Shim/Internal.h"

#include <mlir/Tools/Plugins/DialectPlugin.h>
#include <mlir/Tools/Plugins/PassPlugin.h>

extern "C" LLVM_ATTRIBUTE_VISIBILITY_DEFAULT mlir::DialectPluginLibraryInfo
mlirGetDialectPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Tallow", TALLOW_VERSION,
          [](mlir::DialectRegistry *registry) { tallow::register_dialects(*registry); }};
}

extern "C" LLVM_ATTRIBUTE_VISIBILITY_DEFAULT mlir::PassPluginLibraryInfo mlirGetPassPluginInfo() {
  return {MLIR_PLUGIN_API_VERSION, "Tallow", TALLOW_VERSION, tallow::register_passes};
}
