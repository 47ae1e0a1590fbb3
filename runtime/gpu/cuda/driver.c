// Opens CUDA's driver library, and says what is missing if that fails.
#include "gpu/cuda/driver.h"

#include <dlfcn.h>
#include <stdlib.h>

enum { OLDEST_VERSION = 12000 };

// A name without its suffix is an older function, with other parameters.
static const struct {
  const char *symbol;
  size_t offset;
} functions[] = {
    {"cuDriverGetVersion", offsetof(Driver, version)}, // first, to explain any other's absence
    {"cuInit", offsetof(Driver, init)},
    {"cuGetErrorString", offsetof(Driver, error_text)},
    {"cuDeviceGet", offsetof(Driver, device)},
    {"cuDeviceGetName", offsetof(Driver, device_name)},
    {"cuDeviceGetAttribute", offsetof(Driver, device_attribute)},
    {"cuDevicePrimaryCtxRetain", offsetof(Driver, retain_context)},
    {"cuDevicePrimaryCtxRelease_v2", offsetof(Driver, release_context)},
    {"cuCtxPushCurrent_v2", offsetof(Driver, push_context)},
    {"cuCtxPopCurrent_v2", offsetof(Driver, pop_context)},
    {"cuCtxSynchronize", offsetof(Driver, wait_for_context)},
    {"cuModuleLoadDataEx", offsetof(Driver, load_module)},
    {"cuModuleUnload", offsetof(Driver, unload_module)},
    {"cuModuleGetFunction", offsetof(Driver, function)},
    {"cuFuncSetAttribute", offsetof(Driver, set_function_attribute)},
    {"cuMemAlloc_v2", offsetof(Driver, allocate)},
    {"cuMemFree_v2", offsetof(Driver, free)},
    {"cuMemcpyHtoDAsync_v2", offsetof(Driver, upload)},
    {"cuMemcpyDtoHAsync_v2", offsetof(Driver, download)},
    {"cuMemcpyDtoDAsync_v2", offsetof(Driver, copy)},
    {"cuLaunchKernel", offsetof(Driver, launch)},
    {"cuStreamSynchronize", offsetof(Driver, wait_for_stream)},
    {"cuStreamIsCapturing", offsetof(Driver, is_capturing)},
    {"cuStreamWaitEvent", offsetof(Driver, order_after)},
    {"cuEventCreate", offsetof(Driver, create_event)},
    {"cuEventRecord", offsetof(Driver, record_event)},
    {"cuEventSynchronize", offsetof(Driver, wait_for_event)},
    {"cuEventElapsedTime", offsetof(Driver, time_between)},
    {"cuEventDestroy_v2", offsetof(Driver, destroy_event)},
    {"cuGraphCreate", offsetof(Driver, create_graph)},
    {"cuGraphAddKernelNode_v2", offsetof(Driver, add_node)},
    {"cuGraphInstantiateWithFlags", offsetof(Driver, instantiate)},
    {"cuGraphExecKernelNodeSetParams_v2", offsetof(Driver, update_node)},
    {"cuGraphLaunch", offsetof(Driver, launch_graph)},
    {"cuGraphExecDestroy", offsetof(Driver, destroy_executable)},
    {"cuGraphDestroy", offsetof(Driver, destroy_graph)},
};
_Static_assert(COUNT(functions) * sizeof(void *) == sizeof(Driver), "a function has no symbol");

TallowStatus check_cuda(const Driver *driver, CUresult result, const char *what) {
  if (!result)
    return TALLOW_OK;
  const char *text = NULL;
  driver->error_text(result, &text);
  return report(result == CU_OUT_OF_MEMORY ? TALLOW_OUT_OF_MEMORY : TALLOW_DEVICE_ERROR,
                "CUDA could not %s: %s (error %d)", what, text ? text : "unknown error", result);
}

// The library is never closed: it has threads of its own, and PyTorch may share it.
TallowStatus open_cuda_driver(Driver *driver) {
  const char *name = getenv("TALLOW_CUDA_DRIVER");
  name = name && *name ? name : "libcuda.so.1";
  void *library = dlopen(name, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library)
    return report(TALLOW_DEVICE_ERROR,
                  "a CUDA module needs NVIDIA's driver, whose library cannot be opened: %s",
                  dlerror());
  for (int i = 0; i < COUNT(functions); i++) {
    void *function = dlsym(library, functions[i].symbol);
    if (!function)
      return report(TALLOW_DEVICE_ERROR, "%s is not a CUDA driver: it has no %s", name,
                    functions[i].symbol);
    *(void **)((char *)driver + functions[i].offset) = function;
    int version = 0;
    if (i == 0 && !driver->version(&version) && version < OLDEST_VERSION)
      return report(TALLOW_DEVICE_ERROR,
                    "NVIDIA's driver is for CUDA %d.%d, but one for CUDA 12 or later is needed",
                    version / 1000, version % 1000 / 10);
  }
  CUresult result = driver->init(0);
  if (result == CU_NOT_INITIALIZED)
    return check_cuda(driver, result,
                      "start, as happens in a process that was forked after its parent had used "
                      "CUDA; fork earlier, or start a new process");
  return check_cuda(driver, result, result == CU_NO_DEVICE ? "find a GPU" : "start");
}
