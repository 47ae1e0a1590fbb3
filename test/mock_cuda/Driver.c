// The mock driver's device, context, memory and modules.
#include "Driver.h"

#include <pthread.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_CONTEXT_DEPTH = 8, DEFAULT_SHARED_BYTES = 48 * 1024 };

// The library in preload/ has the compiler repeat the kernels' LLVM IR in lines that start so.
static const char IR_PREFIX[] = "\n//llvm ";

static struct CUctx_st {
  pthread_mutex_t lock;
  bool is_initialised;
  int users;
} driver = {PTHREAD_MUTEX_INITIALIZER};

static _Thread_local int context_depth;
static _Thread_local char reason[MESSAGE_BYTES];

struct CUmod_st {
  MockProgram program;
};

// Tests choose what the machine is like through the environment.
static int setting(const char *name, int otherwise) {
  const char *text = getenv(name);
  return text ? (int)strtol(text, NULL, 10) : otherwise;
}

static int grid_limit(void) { return setting("MOCK_CUDA_GRID", INT32_MAX); }
static int compute_capability(void) { return setting("MOCK_CUDA_CAPABILITY", 90); }

static uint32_t shared_memory_limit(void) {
  int capability = compute_capability();
  return 1024U * (capability == 90 ? 227 : capability == 80 ? 163 : 99);
}

CUresult refuse(CUresult code, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(reason, sizeof reason, format, arguments);
  va_end(arguments);
  return code;
}

static CUresult enter_without_context(void) {
  pthread_mutex_lock(&driver.lock);
  return driver.is_initialised ? CUDA_SUCCESS
                               : refuse(CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called");
}

CUresult enter(void) {
  CUresult result = enter_without_context();
  if (!result && (!context_depth || !driver.users))
    return refuse(CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
  return result;
}

CUresult leave(CUresult result) {
  pthread_mutex_unlock(&driver.lock);
  return result;
}

CUresult cuGetErrorString(CUresult error, const char **pStr) {
  *pStr = error ? reason : "no error";
  return CUDA_SUCCESS;
}

//===- The device -----------------------------------------------------------------------------===//

CUresult cuInit(unsigned Flags) {
  (void)enter_without_context();
  if (Flags)
    return leave(refuse(CUDA_ERROR_INVALID_VALUE, "the flags must be 0"));
  if (!setting("MOCK_CUDA_DEVICES", 1))
    return leave(refuse(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"));
  driver.is_initialised = true;
  return leave(CUDA_SUCCESS);
}

CUresult cuDriverGetVersion(int *driverVersion) {
  *driverVersion = setting("MOCK_CUDA_VERSION", 12000);
  return CUDA_SUCCESS;
}

static CUresult enter_device(int device) {
  CUresult result = enter_without_context();
  return !result && device ? refuse(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal") : result;
}

CUresult cuDeviceGet(CUdevice *device, int ordinal) {
  *device = ordinal;
  return leave(enter_device(ordinal));
}

CUresult cuDeviceGetName(char *name, int len, CUdevice dev) {
  (void)snprintf(name, (size_t)len, "Mock GPU");
  return leave(enter_device(dev));
}

CUresult cuDeviceGetAttribute(int *pi, CUdevice_attribute attrib, CUdevice dev) {
  const int attributes[][2] = {
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, compute_capability() / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, compute_capability() % 10},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, (int)shared_memory_limit()},
      {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, grid_limit()},
  };
  CUresult result = enter_device(dev);
  for (int i = 0; i < COUNT(attributes); i++)
    if (attributes[i][0] == (int)attrib) {
      *pi = attributes[i][1];
      return leave(result);
    }
  return leave(refuse(CUDA_ERROR_INVALID_VALUE, "the mock has no attribute %d", attrib));
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *pctx, CUdevice dev) {
  CUresult result = enter_device(dev);
  driver.users += !result;
  *pctx = &driver;
  return leave(result);
}

CUresult cuDevicePrimaryCtxRelease(CUdevice dev) {
  CUresult result = enter_device(dev);
  if (!result && !driver.users)
    result = refuse(CUDA_ERROR_INVALID_CONTEXT, "the context was not retained");
  driver.users -= !result;
  return leave(result);
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  if (ctx != &driver || context_depth == MAX_CONTEXT_DEPTH)
    return refuse(CUDA_ERROR_INVALID_CONTEXT, "not a context, or one that is never popped");
  context_depth++;
  return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent(CUcontext *pctx) {
  if (!context_depth)
    return refuse(CUDA_ERROR_INVALID_CONTEXT, "the thread has no current context");
  context_depth--;
  if (pctx)
    *pctx = &driver;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void) {
  CUresult result = enter();
  return leave(result ? result : finish_all_streams());
}

//===- Memory ---------------------------------------------------------------------------------===//

CUresult cuMemAlloc(CUdeviceptr *dptr, size_t bytesize) {
  CUresult result = enter();
  if (!result && !bytesize)
    result = refuse(CUDA_ERROR_INVALID_VALUE, "an allocation must not be empty");
  if (result)
    return leave(result);
  *dptr = device_allocate(bytesize);
  return leave(*dptr ? CUDA_SUCCESS : refuse(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"));
}

// The real one may wait for the device, but does not promise to. So work that still needs the
// memory faults when it runs.
CUresult cuMemFree(CUdeviceptr dptr) {
  CUresult result = enter();
  if (!result && !device_free(dptr))
    result = refuse(CUDA_ERROR_INVALID_VALUE, "%#llx is not an allocation", dptr);
  return leave(result);
}

//===- Modules --------------------------------------------------------------------------------===//

static bool assembles(const char *ptxas, const char *ptx, const char *chip) {
  int file = memfd_create("kernels.ptx", 0);
  char path[32];
  (void)snprintf(path, sizeof path, "/dev/fd/%d", file);
  const char *arguments[] = {ptxas, "-O1", "--gpu-name", chip, "-o", "/dev/null", path, NULL};
  pid_t process = 0;
  int status = -1;
  if (write(file, ptx, strlen(ptx)) == (ssize_t)strlen(ptx) &&
      !posix_spawn(&process, ptxas, NULL, NULL, (char *const *)arguments, environ))
    waitpid(process, &status, 0);
  close(file);
  return !status;
}

// A driver assembles PTX as it loads it. With MOCK_CUDA_PTXAS this one does so too, for each of the
// chips that the PTX claims to suit.
static CUresult check_ptx(const char *ptx) {
  const char *target = strstr(ptx, "\n.target sm_");
  if (!target)
    return refuse(CUDA_ERROR_INVALID_IMAGE, "the image is not PTX");
  char *suffix = NULL;
  long capability = strtol(target + strlen("\n.target sm_"), &suffix, 10);
  bool is_specific = *suffix == 'a';
  if (is_specific ? capability != compute_capability() : capability > compute_capability())
    return refuse(CUDA_ERROR_INVALID_PTX, "the PTX is for another chip");
  const char *ptxas = getenv("MOCK_CUDA_PTXAS");
  if (ptxas && ((capability <= 80 && !assembles(ptxas, ptx, "sm_80")) ||
                !assembles(ptxas, ptx, is_specific ? "sm_90a" : "sm_90")))
    return refuse(CUDA_ERROR_INVALID_PTX, "ptxas refuses the PTX");
  return CUDA_SUCCESS;
}

static CUresult compile_ptx(const char *ptx, MockProgram *program) {
  char *ir = malloc(strlen(ptx) + 1);
  size_t bytes = 0;
  for (const char *line = strstr(ptx, IR_PREFIX); line; line = strstr(line, IR_PREFIX)) {
    line += strlen(IR_PREFIX);
    size_t length = strcspn(line, "\n");
    memcpy(ir + bytes, line, length);
    bytes += length;
    ir[bytes++] = '\n';
  }
  char error[MESSAGE_BYTES] =
      "the mock runs only PTX that was compiled with libEmbedIr.so preloaded";
  bool is_compiled = bytes && compile_program(ir, bytes, program, error);
  free(ir);
  for (int i = 0; i < program->kernel_count; i++)
    program->kernels[i].max_shared_bytes = DEFAULT_SHARED_BYTES;
  return is_compiled ? CUDA_SUCCESS : refuse(CUDA_ERROR_INVALID_PTX, "%s", error);
}

static void write_log(unsigned count, const CUjit_option *options, void **values) {
  char *log = NULL;
  size_t bytes = 0;
  for (unsigned i = 0; i < count; i++) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER)
      log = values[i];
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
      bytes = (uintptr_t)values[i];
  }
  if (log)
    (void)snprintf(log, bytes, "the mock's log");
}

CUresult cuModuleLoadDataEx(CUmodule *module, const void *image, unsigned numOptions,
                            CUjit_option *options, void **optionValues) {
  CUresult result = enter();
  CUmodule loaded = calloc(1, sizeof *loaded);
  result = result ? result : check_ptx(image);
  result = result ? result : compile_ptx(image, &loaded->program);
  if (result) {
    write_log(numOptions, options, optionValues);
    free_program(&loaded->program);
    free(loaded);
  } else {
    *module = loaded;
  }
  return leave(result);
}

CUresult cuModuleUnload(CUmodule hmod) {
  CUresult result = enter();
  result = result ? result : finish_all_streams();
  if (!result) {
    free_program(&hmod->program);
    free(hmod);
  }
  return leave(result);
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name) {
  CUresult result = enter();
  for (int i = 0; i < hmod->program.kernel_count; i++)
    if (strcmp(hmod->program.kernels[i].name, name) == 0) {
      *hfunc = (CUfunction)&hmod->program.kernels[i];
      return leave(result);
    }
  return leave(refuse(CUDA_ERROR_NOT_FOUND, "named symbol not found"));
}

CUresult cuFuncSetAttribute(CUfunction hfunc, CUfunction_attribute attrib, int value) {
  CUresult result = enter();
  if (attrib != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES ||
      (uint32_t)value > shared_memory_limit())
    return leave(refuse(CUDA_ERROR_INVALID_VALUE, "attribute %d cannot be %d", attrib, value));
  ((MockKernel *)hfunc)->max_shared_bytes = (uint32_t)value;
  return leave(result);
}

CUresult read_launch(const CUDA_KERNEL_NODE_PARAMS *parameters, Launch *launch) {
  const CUDA_KERNEL_NODE_PARAMS *p = parameters;
  const MockKernel *kernel = (const MockKernel *)p->func;
  if (!kernel || p->extra)
    return refuse(CUDA_ERROR_INVALID_VALUE, "a launch needs a function, and `extra` is not mocked");
  if (p->gridDimY != 1 || p->gridDimZ != 1 || p->blockDimY != 1 || p->blockDimZ != 1)
    return refuse(CUDA_ERROR_NOT_SUPPORTED, "grids and blocks have one dimension here");
  if (p->gridDimX - 1 >= (unsigned)grid_limit() || p->blockDimX - 1 >= kernel->max_threads)
    return refuse(CUDA_ERROR_INVALID_VALUE, "%s: its grid or block is out of range", kernel->name);
  if (p->sharedMemBytes > kernel->max_shared_bytes)
    return refuse(CUDA_ERROR_INVALID_VALUE, "%s: too much shared memory", kernel->name);
  *launch = (Launch){kernel, p->gridDimX, p->blockDimX, p->sharedMemBytes};
  memcpy(launch->parameter, p->kernelParams[0], kernel->parameter_bytes);
  return CUDA_SUCCESS;
}
