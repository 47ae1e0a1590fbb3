// Tensors on a CUDA GPU that belong to a caller, and may outlive the module that made them.
#ifndef TALLOW_RUNTIME_GPU_CUDA_TENSORS_H
#define TALLOW_RUNTIME_GPU_CUDA_TENSORS_H

#include "gpu/driver.h"

void *new_cuda_tensor(GpuDevice *device, int64_t bytes); // null if that fails
void free_cuda_tensor(GpuDevice *device, void *data);    // after the GPU's work; it may be null
TallowStatus copy_cuda_tensor(GpuDevice *device, void *to, const void *from, int64_t bytes,
                              void *stream);

#endif
