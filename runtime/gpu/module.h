// A GPU module: its kernels, its constants on the device, and the command recorders of its calls.
#ifndef TALLOW_RUNTIME_GPU_MODULE_H
#define TALLOW_RUNTIME_GPU_MODULE_H

#include "base/entry_point.h"
#include "base/fork.h"
#include "gpu/recorder.h"

typedef struct {
  LoadedCode loaded;
  ConstantTable *tables; // whose `on_gpu` this fills and frees
  int64_t table_count;
  Lock start_lock;
  _Atomic bool is_started; // the rest is empty until then
  Heap heap;               // for the literals and the constants
  Idle idle;               // recorders
  _Atomic(Recorder *) retired;
} GpuModule;

// Reads the binaries that lie beside the shared object at `path`. It touches no GPU.
// `free_gpu_module` follows a failure too.
TallowStatus load_gpu_module(const TallowGpuLibrary *library, const char *path, GpuModule **module);
void free_gpu_module(GpuModule *gpu); // which may be null

// Whether a process from which this one was forked has used that kind of GPU. Its driver's threads
// and its GPU's memory stay behind, so nothing of the driver may be called.
bool is_inherited(const GpuDriver *driver);

// Loads the kernels, uploads the weights, and runs `prepare`, unless that is done.
TallowStatus start_gpu(GpuModule *gpu, const TallowCallOptions *options);

// An empty heap for pieces that last until it is freed.
Heap lasting_heap(const GpuModule *gpu);

#endif
