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

#endif
