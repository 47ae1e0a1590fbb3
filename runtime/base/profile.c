// Adds a kernel's run to the totals of its launch.
#include "tallow/profile.h"

bool tallow_profile_kernel(void *profiles, const TallowEvent *event) {
  TallowLaunchProfile *profile = (TallowLaunchProfile *)profiles + event->position;
  profile->runs++;
  profile->tasks += event->tasks;
  profile->seconds += event->seconds;
  profile->serial_seconds += event->is_serial ? event->seconds : 0;
  if (event->launch->output_count)
    profile->output = event->outputs[0].tensor;
  profile->output.data = NULL;
  return true;
}
