// Lists a function's kernels, stops after one, and searches their outputs.
#include "Run.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

// A kernel's name, and the position of this launch of it.
typedef struct {
  char text[128];
} LaunchName;

static LaunchName launch_name(const TallowRoutine *entry_point, int64_t position) {
  LaunchName name;
  (void)snprintf(name.text, sizeof name.text, "%.100s.%lld", entry_point->launches[position].kernel,
                 (long long)position);
  return name;
}

void print_launch(const Watcher *watcher, int64_t position) {
  const TallowRoutine *entry_point = watcher->entry_point;
  const TallowLaunch *launch = &entry_point->launches[position];
  int width = printf("%-24s", launch_name(entry_point, position).text);
  for (int64_t i = 0; i < launch->output_count; i++) {
    const TallowKernelOutput *output = &launch->outputs[i];
    TallowTensor type = tensor_for(&(TallowPort){"", output->dtype, output->rank, output->sizes});
    width += printf(" %s", type_text(&type).text);
  }
  const char *module = watcher->profiles[position].module;
  printf("%*s %s%s%s\n", width < 48 ? 48 - width : 0, "", module, *module ? " at " : "",
         launch->source);
}

void list_kernels(const TallowModule *module, int64_t function) {
  Watcher watcher = new_watcher(module, function, (Search){0}, NULL);
  for (int64_t i = 0; i < watcher.entry_point->launch_count; i++)
    print_launch(&watcher, i);
  free(watcher.profiles);
}

int64_t find_launch(const TallowRoutine *entry_point, const char *name) {
  for (int64_t i = 0; i < entry_point->launch_count; i++)
    if (strcasecmp(launch_name(entry_point, i).text, name) == 0 ||
        strcasecmp(entry_point->launches[i].kernel, name) == 0)
      return i;
  die("there is no kernel '%s': --list_kernels names them", name);
}

Watcher new_watcher(const TallowModule *module, int64_t function, Search search,
                    const char *stop_after) {
  const TallowRoutine *entry_point = &tallow_module_library(module)->functions[function].main;
  TallowLaunchProfile *profiles = must_allocate(entry_point->launch_count, sizeof *profiles);
  tallow_profile_begin(module, function, profiles);
  return (Watcher){entry_point, search, stop_after ? find_launch(entry_point, stop_after) : -1,
                   .profiles = profiles};
}

//===- Watching -------------------------------------------------------------------------------===//

static bool is_sought(long double value, Search search) {
  return isnan(value) || (search == FIND_NONFINITE && isinf(value));
}

int64_t find_element(const TallowTensor *tensor, Search search) {
  int64_t count = search && is_inexact(tensor->dtype) ? count_elements(tensor) : 0;
  for (int64_t i = 0; i < count; i++) {
    Number value = element_at(tensor, i);
    if (is_sought(creall(value), search) || is_sought(cimagl(value), search))
      return i;
  }
  return -1;
}

// The search sees values as the next kernel will: an f16 that is held wide has not overflowed.
static bool search_outputs(const Watcher *watcher, const TallowEvent *event) {
  for (int64_t i = 0; watcher->search && i < event->launch->output_count; i++) {
    // A kernel's output has no gaps, so the order of its elements matters only for a report.
    if (find_element(&event->outputs[i].tensor, watcher->search) < 0)
      continue;
    TallowTensor dense = dense_copy(&event->outputs[i]);
    int64_t at = find_element(&dense, watcher->search);
    printf("%s gives %s at %s of its output %lld:\n",
           launch_name(watcher->entry_point, event->position).text, element_text(&dense, at).text,
           index_text(&dense, at).text, (long long)i);
    print_launch(watcher, event->position);
    free(dense.data);
    return true;
  }
  return false;
}

static TallowTensor as_the_program_has_it(const TallowView *view, int64_t dtype) {
  TallowTensor stored = dense_copy(view);
  if (stored.dtype == dtype)
    return stored;
  TallowTensor rounded = stored;
  rounded.dtype = dtype;
  rounded.data = must_allocate(count_bytes(&rounded), 1);
  for (int64_t i = 0, count = count_elements(&stored); i < count; i++)
    set_element(&rounded, i, creall(element_at(&stored, i)));
  free(stored.data);
  return rounded;
}

bool watch_kernel(void *data, const TallowEvent *event) {
  Watcher *watcher = data;
  tallow_profile_kernel(watcher->profiles, event);
  watcher->has_found = search_outputs(watcher, event);
  if (!watcher->has_found && !(watcher->may_stop && event->position == watcher->stop_position))
    return true;
  watcher->output_count = event->launch->output_count;
  watcher->outputs = must_allocate(watcher->output_count, sizeof(TallowTensor));
  for (int64_t i = 0; i < watcher->output_count; i++)
    watcher->outputs[i] =
        as_the_program_has_it(&event->outputs[i], event->launch->outputs[i].dtype);
  return false;
}
