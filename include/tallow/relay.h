// Callbacks for a host language whose own may be cut short, as Python's are by Ctrl-C, and then
// return nothing sound. These pass the question and the answer through memory instead, and take no
// answer for a refusal. They are part of the runtime library.
#ifndef TALLOW_RELAY_H
#define TALLOW_RELAY_H

#include "tallow/generate.h"
#include "tallow/profile.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

// A kernel has run. The times are in seconds, by CLOCK_MONOTONIC.
typedef struct {
  int64_t position; // of the launch
  double start, seconds;
} TallowRun;

// The `user` of the options that have one of the functions below.
typedef struct {
  void (*notify)(void *host);
  void *host;
  int64_t position;
  const TallowTensor *result;
  void *memory;
  int64_t bytes_written, bytes;
  bool stop;
  const TallowTokenEvent *event;
  int64_t next_step; // a TallowNextStep
  TallowLaunchProfile *profiles;
  TallowRun *runs;
  int64_t run_count, most_runs;
} TallowRelay;

// An `allocate_result`. It sets `position` and `result`, and `notify` sets `memory`.
void *tallow_relay_allocation(void *relay, int64_t position, const TallowTensor *result);

// An `observe` for the same call. It adds to `profiles` and, while there is room, to `runs`. It
// does not notify.
bool tallow_relay_kernel(void *relay, const TallowEvent *event);

// A `progress`. It sets the two counts and `stop`, and `notify` clears `stop` for the save to go
// on.
void tallow_relay_progress(void *relay, int64_t bytes_written, int64_t bytes);

// An `on_token`, and an `on_chunk`, for which `event` is null. The batch ends unless `notify`
// changes `next_step`.
TallowNextStep tallow_relay_token(void *relay, const TallowTokenEvent *event);
bool tallow_relay_chunk(void *relay);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
