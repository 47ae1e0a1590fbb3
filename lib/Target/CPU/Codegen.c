// tallow-cpu-codegen: replaces a module's kernels and planned functions with loops over vectors, in
// functions that follow abi.h.
#include "Analysis/Dataflow.h"
#include "Dialect/Tallow/Attributes.h"
#include "Target/CPU/Kernel.h"
#include "Target/CPU/Passes.h"
#include "Target/Host/Host.h"

static void run(Builder *b, MlirOperation module, const char *const *options) {
  (void)options;
  const Target *target = target_of(b, module);
  Ops sources = functions_to_compile(b, module);
  for (int i = 0; i < sources.count; i++)
    if (get_attr(sources.at[i], ATTR_KERNEL).ptr && body_of(sources.at[i]).ptr)
      emit_kernel(b, module, sources.at[i], target);
  emit_library(b, &(ModuleCode){module, functions_by_name(b, module)});
  for (int i = 0; i < sources.count; i++)
    mlirOperationDestroy(sources.at[i]);
}

const PassInfo codegen_pass = {"tallow-cpu-codegen",
                               "Turn kernels into vector loops, and functions into their launches",
                               run, .needs_module = true};
