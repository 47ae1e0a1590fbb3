// Runs an entry point on the CPU: checks its inputs, and lends it memory and threads.
#ifndef TALLOW_RUNTIME_CPU_WORKSPACE_H
#define TALLOW_RUNTIME_CPU_WORKSPACE_H

#include "tallow/runtime.h"

// Everything that one call at a time needs, kept for the next.
typedef struct Workspace Workspace;
Workspace *new_workspace(void);
void free_workspace(Workspace *workspace);

// `deferrals` are as TALLOW_DEFERRALS_SYMBOL has them, or null.
TallowStatus run_on_cpu(Workspace *workspace, const TallowRoutine *entry_point,
                        const int64_t *deferrals, const TallowTensor *constants,
                        const TallowTensor *inputs, TallowTensor *results,
                        const TallowCallOptions *options);

#endif
