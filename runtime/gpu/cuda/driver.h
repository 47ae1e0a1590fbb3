// The part of CUDA's driver API that the runtime uses. The library is opened at run time, so
// nothing of CUDA is needed to build Tallow, or to run it on another device.
#ifndef TALLOW_RUNTIME_GPU_CUDA_DRIVER_H
#define TALLOW_RUNTIME_GPU_CUDA_DRIVER_H

#include "gpu/driver.h"

typedef int CUresult; // 0 for success
typedef struct CUctx_st *CUcontext;
typedef struct CUmod_st *CUmodule;
typedef struct CUfunc_st *CUfunction;
typedef struct CUstream_st *CUstream;
typedef struct CUevent_st *CUevent;
typedef struct CUgraph_st *CUgraph;
typedef struct CUgraphNode_st *CUgraphNode;
typedef struct CUgraphExec_st *CUgraphExec;

// The values of the driver's enumerations.
enum {
  CU_OUT_OF_MEMORY = 2,
  CU_NOT_INITIALIZED = 3,
  CU_NO_DEVICE = 100,
  CU_MAX_GRID_X = 5,
  CU_CAPABILITY_MAJOR = 75,
  CU_CAPABILITY_MINOR = 76,
  CU_MAX_SHARED_BYTES = 97,
  CU_FUNCTION_SHARED_BYTES = 8,
  CU_JIT_ERROR_LOG = 5,
  CU_JIT_ERROR_LOG_BYTES = 6,
  CU_EVENT_WITHOUT_TIMING = 2,
};

// CUDA_KERNEL_NODE_PARAMS_v2
typedef struct {
  CUfunction function;
  unsigned grid[3], block[3], shared_bytes;
  void **parameters, **extra;
  void *library_kernel;
  CUcontext context;
} KernelNode;

typedef struct {
  CUresult (*init)(unsigned flags);
  CUresult (*version)(int *version);
  CUresult (*error_text)(CUresult error, const char **text);
  CUresult (*device)(int *device, int ordinal);
  CUresult (*device_name)(char *name, int bytes, int device);
  CUresult (*device_attribute)(int *value, int attribute, int device);
  CUresult (*retain_context)(CUcontext *context, int device);
  CUresult (*release_context)(int device);
  CUresult (*push_context)(CUcontext context);
  CUresult (*pop_context)(CUcontext *context);
  CUresult (*wait_for_context)(void);

  CUresult (*load_module)(CUmodule *module, const void *image, unsigned count, int *options,
                          void **values);
  CUresult (*unload_module)(CUmodule module);
  CUresult (*function)(CUfunction *function, CUmodule module, const char *name);
  CUresult (*set_function_attribute)(CUfunction function, int attribute, int value);

  CUresult (*allocate)(Address *address, size_t bytes);
  CUresult (*free)(Address address);
  CUresult (*upload)(Address to, const void *from, size_t bytes, CUstream stream);
  CUresult (*download)(void *to, Address from, size_t bytes, CUstream stream);
  CUresult (*copy)(Address to, Address from, size_t bytes, CUstream stream);
  CUresult (*launch)(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                     unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                     CUstream stream, void **parameters, void **extra);

  CUresult (*wait_for_stream)(CUstream stream);
  CUresult (*is_capturing)(CUstream stream, int *status);
  CUresult (*order_after)(CUstream stream, CUevent event, unsigned flags);
  CUresult (*create_event)(CUevent *event, unsigned flags);
  CUresult (*record_event)(CUevent event, CUstream stream);
  CUresult (*wait_for_event)(CUevent event);
  CUresult (*time_between)(float *milliseconds, CUevent start, CUevent end);
  CUresult (*destroy_event)(CUevent event);

  CUresult (*create_graph)(CUgraph *graph, unsigned flags);
  CUresult (*add_node)(CUgraphNode *node, CUgraph graph, const CUgraphNode *dependencies,
                       size_t count, const KernelNode *kernel);
  CUresult (*instantiate)(CUgraphExec *executable, CUgraph graph, unsigned long long flags);
  CUresult (*update_node)(CUgraphExec executable, CUgraphNode node, const KernelNode *kernel);
  CUresult (*launch_graph)(CUgraphExec executable, CUstream stream);
  CUresult (*destroy_executable)(CUgraphExec executable);
  CUresult (*destroy_graph)(CUgraph graph);
} Driver;

// Opens and initialises libcuda.so.1, or the library that TALLOW_CUDA_DRIVER names.
TallowStatus open_cuda_driver(Driver *driver);

// Unless the call succeeded, reports that CUDA could not do `what`.
TallowStatus check_cuda(const Driver *driver, CUresult result, const char *what);

#endif
