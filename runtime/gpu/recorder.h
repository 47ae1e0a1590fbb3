// The runtime's side of TallowGpuCall: it collects one call's commands, and submits them in
// batches.
//
// Errors stick. After the first, nothing more is done, and `end_work` returns it.
#ifndef TALLOW_RUNTIME_SESSION_H
#define TALLOW_RUNTIME_SESSION_H

#include "gpu/heap.h"

// A module's code, as it is loaded on a GPU.
typedef struct {
  const Device *device;
  GpuCode code;
  Context *context;
  GpuInfo info;
  Address literals;
} LoadedCode;

// Where a routine's result goes. `{0}` gives it to the caller, as on the CPU.
typedef struct {
  Address address; // if it is 0, the routine sets it to memory that lasts until `end_work`
  bool is_kept;    // it stays on the GPU, and the caller gets nothing
} Destination;

typedef struct Session Session;
TallowStatus new_session(const LoadedCode *code, Session **session);
void free_session(Session *s); // which may be null

void begin_work(Session *s, const TallowCallOptions *options);
// Submits what is left, and waits for it unless its results are all on the GPU.
TallowStatus end_work(Session *s);
// Makes a failure the session's own, and says whether all is well so far.
bool proceed(Session *s, TallowStatus status);

// The host's memory must last until the command is submitted. An empty command is dropped.
void add_command(Session *s, Command command);
// Submits the commands so far, and waits for them if one downloads or if a kernel could fail.
void flush(Session *s);

// Gives an input the address that generated code expects, with a copy if it needs one.
void place_input(Session *s, const TallowPort *port, TallowTensor *input);
// The inputs have been placed, and `check_ports` has passed. The results are complete after a
// flush.
void run_on_gpu(Session *s, const TallowRoutine *routine, const TallowTensor *constants,
                const TallowTensor *inputs, TallowTensor *results, Destination *destinations);

static inline Address address_of(const void *data) { return (Address)(uintptr_t)data; }
// NOLINTNEXTLINE(performance-no-int-to-ptr): generated code carries addresses as pointers.
static inline void *as_pointer(Address address) { return (void *)(uintptr_t)address; }

#endif
