// Turns a planned module into device functions, host code, and the tables that tie them together.
#include "Analysis/Dataflow.h"
#include "Target/GPU/Kernel.h"
#include "Target/Host/Host.h"
#include "Transforms/Configure/Configure.h"

#include <string.h>

MlirOperation device_module(Builder *b, DeviceCode *module) {
  Ops *modules = &module->device_modules;
  if (modules->count && !module->target->module_per_function)
    return modules->at[0];
  move_to_end(b, body_of(module->host.op));
  MlirAttribute name = string_attr(b, format(b, "device.%d", modules->count));
  MlirOperation op =
      build_op(b, (OpSpec){"gpu.module", .attrs = ATTRS({"sym_name", name}), .regions = 1});
  add_block(b, op, 0, (Types){0});
  PUSH(b, *modules, op);
  return op;
}

Ops device_modules_in(Builder *b, MlirOperation module) {
  return only_listed(b, ops_in(b, body_of(module)), "gpu.module");
}

int64_t error_code(Builder *b, DeviceCode *module, const char *message) {
  for (int i = 0; i < module->errors.count; i++)
    if (strcmp(module->errors.at[i], message) == 0)
      return i + 1;
  PUSH(b, module->errors, message);
  return module->errors.count;
}

static void emit_gpu_library(Builder *b, DeviceCode *module) {
  ModuleCode *host = &module->host;
  Fields kernels = {0};
  for (int i = 0; i < module->kernels.count; i++) {
    const TallowGpuKernel *kernel = &module->kernels.at[i];
    PUSH(b, kernels, define_text(b, host, kernel->name));
    Ints numbers = INTS(kernel->code, kernel->threads, kernel->shared_bytes, kernel->slot_count,
                        kernel->is_partial);
    for (int j = 0; j < numbers.count; j++)
      PUSH(b, kernels, (Field){.number = numbers.at[j]});
  }
  Fields errors = {0};
  for (int i = 0; i < module->errors.count; i++)
    PUSH(b, errors, define_text(b, host, module->errors.at[i]));

  int literal_bytes = host->device_literals.count;
  Fields library = {0};
  PUSH(b, library, (Field){.number = TALLOW_GPU_ABI_VERSION});
  PUSH(b, library, (Field){.number = module->target->api});
  PUSH(b, library, (Field){.number = module->device_modules.count});
  PUSH(b, library, (Field){.number = module->kernels.count});
  PUSH(b, library, define_table(b, host, NULL, kernels));
  PUSH(b, library, (Field){.number = literal_bytes});
  PUSH(b, library,
       literal_bytes ? define_data(b, host, host->device_literals.at, (size_t)literal_bytes)
                     : (Field){0});
  PUSH(b, library, (Field){.number = errors.count});
  PUSH(b, library, define_table(b, host, NULL, errors));
  define_table(b, host, TALLOW_GPU_LIBRARY_SYMBOL, library);
}

void emit_gpu_module(Builder *b, MlirOperation module, const GpuTarget *target) {
  DeviceCode gpu = {{module, functions_by_name(b, module), .is_for_gpu = true}, target};
  Ops sources = functions_to_compile(b, module);
  configure_for_gpu(b, module, target->chip);
  Ops kernels = kernels_in(b, module);
  for (int i = 0; i < kernels.count; i++)
    emit_gpu_kernel(b, &gpu, kernels.at[i]);
  emit_library(b, &gpu.host);
  emit_gpu_library(b, &gpu);
  for (int i = 0; i < sources.count; i++)
    mlirOperationDestroy(sources.at[i]);
  set_attr(module, "gpu.container_module", unit_attr(b));
}
