// Runs one routine of generated code: checks its inputs, and lends it memory and threads.
#ifndef TALLOW_RUNTIME_ROUTINE_H
#define TALLOW_RUNTIME_ROUTINE_H

#include "tallow/runtime.h"

// Everything that one call at a time needs, kept for the next.
typedef struct Workspace Workspace;
Workspace *new_workspace(void);
void free_workspace(Workspace *workspace);

TallowStatus run_routine(Workspace *workspace, const TallowRoutine *routine,
                         const TallowTensor *constants, const TallowTensor *inputs,
                         TallowTensor *results, const TallowCallOptions *options);

//===- What calls on a GPU share with these ---------------------------------------------------===//

// Checks the inputs, and gives the results their dtypes and their static sizes.
TallowStatus check_ports(const TallowRoutine *routine, const TallowTensor *inputs,
                         TallowTensor *results);
// Gives a result the memory that the caller will get, unless it has some.
void *result_memory(const TallowCallOptions *options, int64_t position, TallowTensor *result,
                    int64_t bytes);
// After a failure, frees the results whose memory the runtime chose.
void free_results(const TallowRoutine *routine, const bool *is_ours, TallowTensor *results);
TallowView view_output(const TallowKernelOutput *output, const char *slots);

#endif
