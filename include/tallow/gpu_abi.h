// What code for a GPU adds to abi.h. Every field is eight bytes wide.
//
// Such code is a shared object for the host, which computes sizes, follows control flow and
// launches kernels, and a list of SPIR-V or PTX binaries with the kernels. The shared object
// exports a TallowLibrary, as for a CPU, and a TallowGpuLibrary.
//
// A tensor's `data`, the arena, and all that the call allocates are then device addresses: CUDA
// pointers, or Vulkan buffer device addresses. The host only adds offsets to them. Scalar
// parameters and results are the exception, and stay in the host's memory.
#ifndef TALLOW_GPU_ABI_H
#define TALLOW_GPU_ABI_H

#include "tallow/abi.h"

#define TALLOW_GPU_ABI_VERSION 1
// Every device address that the runtime gives out, an input's too, is a multiple of this. That many
// bytes can be read and written there even if the tensor is empty: a bad index lands on them.
#define TALLOW_GPU_ALIGNMENT 16

typedef enum { TALLOW_GPU_VULKAN = 1, TALLOW_GPU_CUDA } TallowGpuApi;

// Grids and workgroups have one dimension.
typedef struct {
  const char *name;     // of its entry point
  int64_t code;         // the position of the binary that has it
  int64_t threads;      // in a workgroup
  int64_t shared_bytes; // of a workgroup
  int64_t slot_count;   // in its argument buffer, each of TALLOW_SLOT_BYTES
  // Another kernel follows at the same `launch_position`, and only the last completes the outputs.
  int64_t is_partial;
} TallowGpuKernel;

// The push constants of every Vulkan kernel. It has no descriptors.
typedef struct {
  uint64_t slots; // the device address of a copy of the launch's argument buffer
  // Is added to the workgroup's number, so that a long grid can be dispatched in parts.
  uint64_t first_workgroup;
} TallowVulkanConstants;

// The binary after a Vulkan kernel's own may have the same function, with the same grid, for
// devices with cooperative matrices. Such a binary declares that capability, and belongs to no
// kernel. Its specialization constants are the matrices' shape, each 8 or 16. It must run in full
// subgroups that have M * N / TALLOW_MATRIX_LANE_ACCS lanes.
typedef enum {
  TALLOW_MATRIX_M,
  TALLOW_MATRIX_N,
  TALLOW_MATRIX_K,
  TALLOW_MATRIX_CONSTANTS
} TallowMatrixConstant;
#define TALLOW_MATRIX_LANE_ACCS 8
#define TALLOW_MATRIX_SHARED_BYTES 32768 // at most, in a workgroup of such a binary

// What the runtime lends to one call. The device does the work in the order of the requests, each
// after the one before has finished, but it need not start until `read` or the entry point's end.
//
// A run that calls no `read` makes the same requests whenever it gets the same sizes, scalars and
// addresses. So the runtime may record it and replay it.
typedef struct TallowGpuCall {
  TallowCall base; // whose own `launch` is not used
  void *literals;  // the device's copy of the library's
  // A 32-bit word on the device that is 0 at the start. The first check that fails in a kernel sets
  // it to 1 more than the position of its message in `errors`. Later kernels still run, and stay
  // within their tensors. The runtime looks at it in `read`, and after the entry point.
  void *status;
  // The argument buffer lasts only as long as this call. There may be no workgroups.
  const char *(*launch)(struct TallowGpuCall *call, int64_t kernel, const void *arguments,
                        int64_t workgroups);
  // The counts may be 0. The addresses of `read` and `write` are aligned only to `bytes`.
  const char *(*copy)(struct TallowGpuCall *call, void *device, const void *from, int64_t bytes);
  const char *(*read)(struct TallowGpuCall *call, void *host, const void *device, int64_t bytes);
  const char *(*write)(struct TallowGpuCall *call, void *device, const void *host, int64_t bytes);
} TallowGpuCall;

typedef struct {
  int64_t abi_version;
  int64_t api;        // a TallowGpuApi
  int64_t code_count; // how many binaries belong to it
  int64_t kernel_count;
  const TallowGpuKernel *kernels;
  int64_t literal_bytes;
  const void *literals; // constant tensors, to be copied to the device at load
  int64_t error_count;
  const char *const *errors;
} TallowGpuLibrary;

#define TALLOW_GPU_LIBRARY_SYMBOL "tallow_gpu_library"

#ifndef __cplusplus
_Static_assert(sizeof(TallowGpuKernel) == sizeof(int64_t[6]), "ABI changed");
_Static_assert(sizeof(TallowGpuCall) == sizeof(int64_t[13]), "ABI changed");
_Static_assert(sizeof(TallowGpuLibrary) == sizeof(int64_t[9]), "ABI changed");
#endif

#endif
