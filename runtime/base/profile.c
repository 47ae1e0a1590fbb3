// Adds a kernel's run to the totals of its launch.
#include "tallow/profile.h"

#include <string.h>

static void add_work(TallowLaunchProfile *profile, const TallowWorkTerm *term,
                     const char *arguments) {
  double times = 1;
  for (int64_t i = 0; i < term->slot_count; i++) {
    int64_t size = 0;
    memcpy(&size, arguments + term->slots[i] * TALLOW_SLOT_BYTES, sizeof size);
    times *= (double)size;
  }
  profile->flops += times * term->flops;
  profile->bytes += times * term->bytes;
}

bool tallow_profile_kernel(void *profiles, const TallowEvent *event) {
  TallowLaunchProfile *profile = (TallowLaunchProfile *)profiles + event->position;
  profile->runs++;
  profile->tasks += event->tasks;
  profile->seconds += event->seconds;
  profile->serial_seconds += event->is_serial ? event->seconds : 0;
  for (int64_t i = 0; profile->note && i < profile->note->term_count; i++)
    add_work(profile, &profile->note->terms[i], event->arguments);
  if (event->launch->output_count)
    profile->output = event->outputs[0].tensor;
  profile->output.data = NULL;
  return true;
}
