// Passes callbacks on to a host through a TallowRelay.
#include "tallow/relay.h"
#include "base/system.h"

#include <stddef.h>

void *tallow_relay_allocation(void *relay, int64_t position, const TallowTensor *result) {
  TallowRelay *r = relay;
  r->position = position;
  r->result = result;
  r->memory = NULL;
  r->notify(r->host);
  return r->memory;
}

bool tallow_relay_kernel(void *relay, const TallowEvent *event) {
  TallowRelay *r = relay;
  if (r->run_count < r->most_runs)
    r->runs[r->run_count++] =
        (TallowRun){event->position, seconds_now() - event->seconds, event->seconds};
  return tallow_profile_kernel(r->profiles, event);
}

void tallow_relay_progress(void *relay, int64_t bytes_written, int64_t bytes) {
  TallowRelay *r = relay;
  r->bytes_written = bytes_written;
  r->bytes = bytes;
  r->stop = true;
  r->notify(r->host);
}

TallowNextStep tallow_relay_token(void *relay, const TallowTokenEvent *event) {
  TallowRelay *r = relay;
  r->event = event;
  r->next_step = TALLOW_END_BATCH;
  r->notify(r->host);
  return (TallowNextStep)r->next_step;
}

bool tallow_relay_chunk(void *relay) { return tallow_relay_token(relay, NULL) == TALLOW_GO_ON; }
