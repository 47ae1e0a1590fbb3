// A module's kernels on one CUDA GPU. They live in its primary context, which is PyTorch's too.
#ifndef TALLOW_RUNTIME_GPU_CUDA_CONTEXT_H
#define TALLOW_RUNTIME_GPU_CUDA_CONTEXT_H

#include "gpu/cuda/driver.h"

#include <stdatomic.h>

typedef struct {
  Driver driver;
  int index, device; // the GPU's ordinal, and the driver's handle for it
  char name[256];
  int max_workgroups;
  CUcontext context;
  const TallowGpuLibrary *library;
  CUmodule *modules;
  int64_t module_count;
  CUfunction *functions; // for each of the library's kernels
  atomic_int users;      // the module, and each tensor that was given out
} CudaContext;

// Calls of the driver lie between these two, which leave the thread's own context as it was.
// `leave_cuda` follows only a success, and passes `status` on.
TallowStatus enter_cuda(const CudaContext *c);
TallowStatus leave_cuda(const CudaContext *c, TallowStatus status);

// These are the functions of `cuda_driver` that queue.c defines.
TallowStatus new_cuda_queue(GpuDevice *device, Queue **queue);
void free_cuda_queue(Queue *queue);
TallowStatus submit_to_cuda(Queue *queue, const Batch *batch, const TallowCallOptions *options);
TallowStatus time_on_cuda(Queue *queue, GpuDevice *owner, const Command *launch,
                          const TallowCallOptions *options, double *seconds);
bool was_captured_by_cuda(const Queue *queue);

#endif
