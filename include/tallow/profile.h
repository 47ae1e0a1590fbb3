// Adds up what an observer sees of a function's kernels. It is part of the runtime library.
#ifndef TALLOW_PROFILE_H
#define TALLOW_PROFILE_H

#include "tallow/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

// The totals of one TallowLaunch. It runs more than once in a loop, or if its kernel has phases.
typedef struct {
  const char *module;           // such as "layers.3.mlp", or empty
  const TallowLaunchNote *note; // null if the code has none
  int64_t runs, tasks;
  double seconds;
  double serial_seconds; // of the runs that one thread would do alone, however many there were
  double flops, bytes;   // as TallowWorkTerm counts them
  TallowTensor output;   // the type of the latest run's first output, without its data
} TallowLaunchProfile;

// Starts the totals afresh. There must be room for one for each launch of the function.
void tallow_profile_begin(const TallowModule *module, int64_t function,
                          TallowLaunchProfile *profiles);

// An `observe`, whose `user` is those totals.
bool tallow_profile_kernel(void *profiles, const TallowEvent *event);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
