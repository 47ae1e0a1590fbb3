// What a module for a GPU holds beyond one for the CPU.
#ifndef TALLOW_RUNTIME_OFFLOAD_H
#define TALLOW_RUNTIME_OFFLOAD_H

#include "gpu/recorder.h"
#include "module/module.h"

// A function's tensors on the GPU.
typedef struct {
  TallowTensor *constants; // the results of `prepare`
  Address *state;          // for each input port
} Resident;

struct Offload {
  LoadedCode loaded;
  Lock start_lock;
  _Atomic bool is_started; // the rest is empty until then
  Heap heap;               // for the literals, the constants and the state
  Resident *functions;
  _Atomic(Session *) idle[KEPT_WORKSPACES];
};

// Reads the binaries that lie beside the shared object at `path`. It touches no GPU.
TallowStatus load_gpu_code(TallowModule *module, const TallowGpuLibrary *library, const char *path);
void free_gpu_code(TallowModule *module);

// Whether a process from which this one was forked has used that kind of GPU. Its driver's threads
// and its GPU's memory stay behind, so nothing of the driver may be called.
bool is_inherited(const Device *device);

// Loads the kernels, uploads the weights and the state, and runs `prepare`, unless that is done.
TallowStatus start_gpu(TallowModule *module, const TallowCallOptions *options);
// Brings the host's copy of the state up to date. The caller holds each function's `state_lock`.
TallowStatus fetch_state(TallowModule *module);

#endif
