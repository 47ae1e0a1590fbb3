// The command recorder, which is the runtime's side of TallowGpuCall: it collects one call's
// commands, and submits them in batches.
//
// Errors stick. After the first, nothing more is done, and `end_work` returns it.
#ifndef TALLOW_RUNTIME_GPU_RECORDER_H
#define TALLOW_RUNTIME_GPU_RECORDER_H

#include "gpu/heap.h"

// A module's code, as it is loaded on a GPU.
typedef struct {
  const GpuDriver *driver;
  GpuCode code;
  GpuDevice *device;
  GpuInfo info;
  Address literals;
} LoadedCode;

// Where an entry point's result goes. `{0}` gives it to the caller, as on the CPU.
typedef struct {
  Address address; // if it is 0, the entry point sets it to memory that lasts until `end_work`
  bool is_kept;    // it stays on the GPU, and the caller gets nothing
} Destination;

typedef struct Recorder Recorder;
TallowStatus new_recorder(const LoadedCode *code, Recorder **recorder);
void free_recorder(Recorder *r); // which may be null
// Frees it, unless a captured graph uses its memory. Then it joins a list for `free_recorder`.
void retire_recorder(Recorder *r, _Atomic(Recorder *) *retired);

void begin_work(Recorder *r, const TallowCallOptions *options);
// Until the work ends: for each of the options' `launchers`, the code that it launches.
void use_variants(Recorder *r, const LoadedCode *const *variants);
// Submits what is left, and waits for it unless its results are all on the GPU.
TallowStatus end_work(Recorder *r);
// Makes a failure the recorder's own, and says whether all is well so far.
bool proceed(Recorder *r, TallowStatus status);

// The host's memory must last until the command is submitted. An empty command is dropped.
void add_command(Recorder *r, Command command);
// Submits the commands so far, and waits for them if one downloads or if a kernel could fail.
void flush(Recorder *r);

// Takes a piece of a heap that outlasts the call, and uploads `data` to it unless that is null.
Address place_in_heap(Recorder *r, Heap *heap, const void *data, int64_t bytes);
// Gives an input the address that generated code expects, with a copy if it needs one. One without
// data only gets memory.
void place_input(Recorder *r, const TallowPort *parameter, TallowTensor *input);
// The inputs have been placed, and `check_call` has passed. The results are complete after a
// flush.
void run_on_gpu(Recorder *r, const TallowRoutine *entry_point, const TallowTensor *constants,
                const TallowTensor *inputs, TallowTensor *results, Destination *destinations);

static inline Address address_of(const void *data) { return (Address)(uintptr_t)data; }
// NOLINTNEXTLINE(performance-no-int-to-ptr): generated code carries addresses as pointers.
static inline void *as_pointer(Address address) { return (void *)(uintptr_t)address; }

#endif
