// Lists a function's kernels, stops after one, searches their outputs, and times them.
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

static void print_launch(const TallowRoutine *entry_point, int64_t position) {
  const TallowLaunch *launch = &entry_point->launches[position];
  int width = printf("%-24s", launch_name(entry_point, position).text);
  for (int64_t i = 0; i < launch->output_count; i++) {
    const TallowKernelOutput *output = &launch->outputs[i];
    TallowTensor type = tensor_for(&(TallowPort){"", output->dtype, output->rank, output->sizes});
    width += printf(" %s", type_text(&type).text);
  }
  printf("%*s %s\n", width < 48 ? 48 - width : 0, "", launch->source);
}

void list_kernels(const TallowRoutine *entry_point) {
  for (int64_t i = 0; i < entry_point->launch_count; i++)
    print_launch(entry_point, i);
}

// A kernel's own name stands for its first launch.
static int64_t find_launch(const TallowRoutine *entry_point, const char *name) {
  for (int64_t i = 0; i < entry_point->launch_count; i++)
    if (strcasecmp(launch_name(entry_point, i).text, name) == 0 ||
        strcasecmp(entry_point->launches[i].kernel, name) == 0)
      return i;
  die("there is no kernel '%s': --list_kernels names them", name);
}

Watcher new_watcher(const TallowRoutine *entry_point, Search search, const char *stop_after) {
  return (Watcher){entry_point, search, stop_after ? find_launch(entry_point, stop_after) : -1,
                   .profiles =
                       must_allocate(entry_point->launch_count, sizeof(TallowLaunchProfile))};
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
    print_launch(watcher->entry_point, event->position);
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

//===- Times ----------------------------------------------------------------------------------===//

static int by_falling_time(const void *x, const void *y, void *profiles) {
  double first = ((const TallowLaunchProfile *)profiles)[*(const int64_t *)x].seconds;
  double second = ((const TallowLaunchProfile *)profiles)[*(const int64_t *)y].seconds;
  return (first < second) - (first > second);
}

static void print_table(const Watcher *watcher, int64_t calls, const char *title) {
  int64_t count = watcher->entry_point->launch_count;
  int64_t *order = must_allocate(count, sizeof *order);
  double total = 0;
  for (int64_t i = 0; i < count; i++) {
    order[i] = i;
    total += watcher->profiles[i].seconds;
  }
  qsort_r(order, (size_t)count, sizeof *order, by_falling_time, watcher->profiles);
  printf("%10s %6s %8s %8s  %s\n", "ms/call", "share", "runs", "tasks", title);
  for (int64_t i = 0; i < count; i++) {
    const TallowLaunchProfile *own = &watcher->profiles[order[i]];
    if (!own->runs)
      continue;
    printf("%10.4f %5.1f%% %8lld %8lld  ", 1e3 * own->seconds / (double)calls,
           100 * own->seconds / total, (long long)own->runs, (long long)(own->tasks / own->runs));
    print_launch(watcher->entry_point, order[i]);
  }
  printf("%10.4f in all\n", 1e3 * total / (double)calls);
  free(order);
}

void print_kernel_times(Watcher *watcher, int64_t calls) {
  print_table(watcher, calls, "launch");
  bool has_repeats = false;
  for (int64_t i = 0; i < watcher->entry_point->launch_count; i++) {
    int64_t first = find_launch(watcher->entry_point, watcher->entry_point->launches[i].kernel);
    if (first == i)
      continue;
    watcher->profiles[first].seconds += watcher->profiles[i].seconds;
    watcher->profiles[first].runs += watcher->profiles[i].runs;
    watcher->profiles[first].tasks += watcher->profiles[i].tasks;
    watcher->profiles[i] = (TallowLaunchProfile){0};
    has_repeats = true;
  }
  if (has_repeats)
    print_table(watcher, calls, "all launches of the kernel of");
}
