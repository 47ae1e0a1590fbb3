// Loads a module's PTX on a CUDA GPU, and gives out that GPU's memory.
#include "gpu/cuda/context.h"
#include "format/names.h"
#include "gpu/cuda/tensors.h"
#include "gpu/recorder.h"

#include <stdlib.h>
#include <string.h>

enum { ORDINARY_SHARED_BYTES = 48 * 1024, LOG_BYTES = 1024 };

TallowStatus enter_cuda(const CudaContext *c) {
  return check_cuda(&c->driver, c->driver.push_context(c->context), "use the GPU");
}

TallowStatus leave_cuda(const CudaContext *c, TallowStatus status) {
  c->driver.pop_context(&(CUcontext){0});
  return status;
}

//===- Kernels --------------------------------------------------------------------------------===//

static int attribute(const CudaContext *c, int which) {
  int value = 0;
  c->driver.device_attribute(&value, which, c->device);
  return value;
}

// The driver would say only that it could not compile the PTX.
static TallowStatus check_chip(const CudaContext *c, const char *ptx) {
  static const char DIRECTIVE[] = "\n.target sm_";
  const char *target = strstr(ptx, DIRECTIVE);
  if (!target)
    return report(TALLOW_INVALID_MODULE, "the module's kernels are not PTX");
  char *suffix = NULL;
  long needed = strtol(target + strlen(DIRECTIVE), &suffix, 10);
  int capability = 10 * attribute(c, CU_CAPABILITY_MAJOR) + attribute(c, CU_CAPABILITY_MINOR);
  bool is_specific = *suffix == 'a';
  if (is_specific ? capability == needed : capability >= needed)
    return TALLOW_OK;
  return report(TALLOW_DEVICE_ERROR,
                "the module was compiled for the chip sm_%ld%s, but %s is sm_%d", needed,
                is_specific ? "a" : "", c->name, capability);
}

static TallowStatus load_ptx(CudaContext *c, const char *ptx) {
  TallowStatus status = check_chip(c, ptx);
  if (status)
    return status;
  char log[LOG_BYTES] = "";
  int options[] = {CU_JIT_ERROR_LOG, CU_JIT_ERROR_LOG_BYTES};
  void *values[] = {log, as_pointer(sizeof log - 1)};
  CUresult result =
      c->driver.load_module(&c->modules[c->module_count], ptx, COUNT(options), options, values);
  status = check_cuda(&c->driver, result, "load the kernels");
  c->module_count += !status;
  return status && *log ? report(status, "%s\n%s", tallow_last_error(), log) : status;
}

static TallowStatus find_kernel(CudaContext *c, const TallowGpuKernel *kernel,
                                CUfunction *function) {
  const Driver *cu = &c->driver;
  CUresult result = cu->function(function, c->modules[kernel->code], kernel->name);
  if (result || kernel->shared_bytes <= ORDINARY_SHARED_BYTES)
    return check_cuda(cu, result, "find one of the module's kernels");
  int limit = attribute(c, CU_MAX_SHARED_BYTES);
  if (kernel->shared_bytes > limit)
    return report(TALLOW_DEVICE_ERROR, "%s needs %lld bytes of shared memory, but %s has %d",
                  kernel->name, (long long)kernel->shared_bytes, c->name, limit);
  result =
      cu->set_function_attribute(*function, CU_FUNCTION_SHARED_BYTES, (int)kernel->shared_bytes);
  return check_cuda(cu, result, "give a kernel its shared memory");
}

static TallowStatus load_kernels(CudaContext *c, const GpuCode *code) {
  const TallowGpuLibrary *library = c->library = code->library;
  c->modules = (CUmodule *)new_array(library->code_count, sizeof(CUmodule));
  c->functions = (CUfunction *)new_array(library->kernel_count, sizeof(CUfunction));
  TallowStatus status = c->modules && c->functions ? TALLOW_OK : out_of_memory();
  for (int64_t i = 0; i < library->code_count && !status; i++)
    status = load_ptx(c, code->binaries[i].data);
  for (int64_t i = 0; i < library->kernel_count && !status; i++)
    status = find_kernel(c, &library->kernels[i], &c->functions[i]);
  return status;
}

//===- The context ----------------------------------------------------------------------------===//

// What fails here is not reported: at a process's end, the driver may be gone already.
static void close_context(GpuDevice *device) {
  CudaContext *c = device;
  if (atomic_fetch_sub(&c->users, 1) > 1)
    return;
  if (c->context && !c->driver.push_context(c->context)) {
    for (int64_t i = 0; i < c->module_count; i++)
      c->driver.unload_module(c->modules[i]);
    leave_cuda(c, TALLOW_OK);
    c->driver.release_context(c->device);
  }
  free((void *)c->functions);
  free((void *)c->modules);
  free(c);
}

static TallowStatus choose_gpu(CudaContext *c) {
  const Driver *cu = &c->driver;
  if (cu->device(&c->device, c->index))
    return report(TALLOW_DEVICE_ERROR, "there is no CUDA GPU with the index %d", c->index);
  cu->device_name(c->name, sizeof c->name - 1, c->device);
  c->max_workgroups = attribute(c, CU_MAX_GRID_X);
  return check_cuda(cu, cu->retain_context(&c->context, c->device), "open the GPU");
}

static TallowStatus open_context(const GpuCode *code, const TallowCallOptions *options,
                                 GpuDevice **device, GpuInfo *info) {
  CudaContext *c = calloc(1, sizeof *c);
  if (!c)
    return out_of_memory();
  c->index = options->device_index;
  c->users = 1;
  TallowStatus status = open_cuda_driver(&c->driver);
  status = status ? status : choose_gpu(c);
  status = status ? status : enter_cuda(c);
  status = status ? status : leave_cuda(c, load_kernels(c, code));
  if (status) {
    close_context(c);
    return status;
  }
  *device = c;
  *info = (GpuInfo){c->name, INT64_MAX / 2};
  return TALLOW_OK;
}

//===- Memory ---------------------------------------------------------------------------------===//

static TallowStatus allocate(GpuDevice *device, int64_t bytes, Address *block) {
  const CudaContext *c = device;
  TallowStatus status = enter_cuda(c);
  if (status)
    return status;
  CUresult result = c->driver.allocate(block, (size_t)bytes);
  return leave_cuda(c, check_cuda(&c->driver, result, "allocate memory on the GPU"));
}

static void free_block(const CudaContext *c, Address block, bool must_wait) {
  if (c->driver.push_context(c->context))
    return;
  if (must_wait)
    c->driver.wait_for_context();
  c->driver.free(block);
  leave_cuda(c, TALLOW_OK);
}

static void release(GpuDevice *device, Address block) { free_block(device, block, false); }

void *new_cuda_tensor(GpuDevice *device, int64_t bytes) {
  Address block = 0;
  if (allocate(device, bytes ? bytes : 1, &block))
    return NULL;
  ((CudaContext *)device)->users++;
  return as_pointer(block);
}

void free_cuda_tensor(GpuDevice *device, void *data) {
  if (!data)
    return;
  free_block(device, address_of(data), true);
  close_context(device);
}

TallowStatus copy_cuda_tensor(GpuDevice *device, void *to, const void *from, int64_t bytes,
                              void *stream) {
  const CudaContext *c = device;
  TallowStatus status = bytes ? enter_cuda(c) : TALLOW_OK;
  if (status || !bytes)
    return status;
  CUresult result = c->driver.copy(address_of(to), address_of(from), (size_t)bytes, stream);
  return leave_cuda(c, check_cuda(&c->driver, result, "copy a tensor"));
}

const GpuDriver cuda_driver = {
    .name = "cuda",
    .code_suffix = PTX_SUFFIX,
    .takes_own_tensors = true,
    .open = open_context,
    .close = close_context,
    .allocate = allocate,
    .release = release,
    .new_queue = new_cuda_queue,
    .free_queue = free_cuda_queue,
    .submit = submit_to_cuda,
    .time_launch = time_on_cuda,
    .was_captured = was_captured_by_cuda,
};
