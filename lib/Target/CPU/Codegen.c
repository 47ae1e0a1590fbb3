// tallow-cpu-codegen: replaces a module's kernels and planned functions with loops over vectors, in
// functions that follow abi.h.
#include "Analysis/Dataflow.h"
#include "Support/Pass.h"
#include "Target/CPU/Kernel.h"
#include "Target/Host/Host.h"
#include "Transforms/Configure/Configure.h"

static void run(Builder *b, MlirOperation module, const char *const *options) {
  (void)options;
  const CpuTarget *target = select_cpu_target(b, module, "");
  Ops sources = functions_to_compile(b, module);
  configure_for_cpu(b, module, target);
  Ops kernels = kernels_in(b, module);
  for (int i = 0; i < kernels.count; i++)
    emit_kernel(b, module, kernels.at[i], target);
  emit_library(b, &(ModuleCode){module, functions_by_name(b, module)});
  for (int i = 0; i < sources.count; i++)
    mlirOperationDestroy(sources.at[i]);
}

const PassInfo codegen_pass = {
    "tallow-cpu-codegen",
    .summary = "Turn kernels into vector loops, and functions into their launches", .run = run,
    .needs_module = true};
