// What the kernels of one module add up to: the rows of its TallowGpuLibrary.
#ifndef TALLOW_TARGET_GPU_MODULE_H
#define TALLOW_TARGET_GPU_MODULE_H

#include "Target/GPU/Target.h"
#include "Target/Host/Host.h"

typedef struct {
  ModuleCode host;
  const GpuTarget *target;
  Ops device_modules;
  LIST(TallowGpuKernel) kernels;
  LIST(const char *) errors;
} DeviceCode;

// The gpu.module for the next device function.
MlirOperation device_module(Builder *b, DeviceCode *module);
// What a kernel sets the status word to, in order to report this message.
int64_t error_code(Builder *b, DeviceCode *module, const char *message);

#endif
