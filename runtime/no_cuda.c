// Stands for the CUDA driver in a runtime that is built without it.
#include "device.h"

static TallowStatus refuse(const GpuCode *code, const TallowCallOptions *options, Context **context,
                           GpuInfo *info) {
  (void)code, (void)options, (void)context, (void)info;
  return report(TALLOW_DEVICE_ERROR, "this runtime was built without CUDA");
}

__attribute__((weak))
const Device cuda_device = {"cuda", call_on_gpu, .code_suffix = ".ptx", .open = refuse};
