// What calls of generated code share, on the CPU and on a GPU: checks, results and constants.
#ifndef TALLOW_RUNTIME_BASE_ENTRY_POINT_H
#define TALLOW_RUNTIME_BASE_ENTRY_POINT_H

#include "base/system.h"

// The workspaces, or command recorders, that a module keeps for later calls. Threads may share it.
typedef struct {
  _Atomic(void *) at[16];
} Idle;
void *take_idle(Idle *idle);             // null if there is none
void *keep_idle(Idle *idle, void *item); // gives back one for which there is no room, or null

// What a `prepare` entry point turns into constants.
typedef struct {
  const TallowRoutine *prepare;
  // What a saved module stores: the results of `prepare` or, if that runs on a GPU, its inputs.
  int64_t count;
  TallowTensor *stored;
  Mapping memory;       // of those, unless a file holds them
  TallowTensor *on_gpu; // the results, once the module has started on a GPU
} ConstantTable;

// Finds a tensor for each parameter by its name, and checks it. `role` is WEIGHT or STATE.
TallowStatus bind_by_name(const TallowPort *parameters, int64_t count, const TallowWeight *given,
                          int64_t given_count, int role, TallowTensor *tensors);

// Checks the inputs, and gives the results their dtypes and their static sizes.
TallowStatus check_call(const TallowRoutine *entry_point, const TallowTensor *inputs,
                        TallowTensor *results);
// Gives a result the memory that the caller will get, unless it has some.
void *result_memory(const TallowCallOptions *options, int64_t position, TallowTensor *result,
                    int64_t bytes);
// After a failure, frees the results whose memory the runtime chose.
void free_results(const TallowRoutine *entry_point, const bool *is_ours, TallowTensor *results);
// Finds a kernel's output in the argument buffer that it was launched with.
TallowView view_output(const TallowKernelOutput *output, const char *arguments);

#endif
