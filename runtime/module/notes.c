// Gives a profile the notes that a module's code has on its launches.
#include "module/module.h"

#include "tallow/profile.h"

#include <dlfcn.h>

void tallow_profile_begin(const TallowModule *module, int64_t function,
                          TallowLaunchProfile *profiles) {
  const TallowLaunchNote *const *notes =
      (const TallowLaunchNote *const *)dlsym(module->handle, TALLOW_NOTES_SYMBOL);
  for (int64_t i = 0; i < module->library->functions[function].main.launch_count; i++) {
    const TallowLaunchNote *note = notes ? &notes[function][i] : NULL;
    profiles[i] = (TallowLaunchProfile){note ? note->module : "", note};
  }
}
