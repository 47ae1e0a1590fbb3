// Prints the time that each launch, each kernel and each module of the model has taken.
#include "Run.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int by_falling_time(const void *x, const void *y, void *profiles) {
  double first = ((const TallowLaunchProfile *)profiles)[*(const int64_t *)x].seconds;
  double second = ((const TallowLaunchProfile *)profiles)[*(const int64_t *)y].seconds;
  return (first < second) - (first > second);
}

static double total_seconds(const Watcher *watcher) {
  double total = 0;
  for (int64_t i = 0; i < watcher->entry_point->launch_count; i++)
    total += watcher->profiles[i].seconds;
  return total;
}

static void print_launches(const Watcher *watcher, int64_t calls, const char *title) {
  int64_t count = watcher->entry_point->launch_count;
  int64_t *order = must_allocate(count, sizeof *order);
  for (int64_t i = 0; i < count; i++)
    order[i] = i;
  qsort_r(order, (size_t)count, sizeof *order, by_falling_time, watcher->profiles);
  double total = total_seconds(watcher);
  printf("%10s %6s %8s %8s  %s\n", "ms/call", "share", "runs", "tasks", title);
  for (int64_t i = 0; i < count; i++) {
    const TallowLaunchProfile *own = &watcher->profiles[order[i]];
    if (!own->runs)
      continue;
    printf("%10.4f %5.1f%% %8lld %8lld  ", 1e3 * own->seconds / (double)calls,
           100 * own->seconds / total, (long long)own->runs, (long long)(own->tasks / own->runs));
    print_launch(watcher, order[i]);
  }
  printf("%10.4f in all\n", 1e3 * total / (double)calls);
  free(order);
}

// Moves the totals of each kernel's later launches to its first. False if no kernel has any.
static bool merge_launches(Watcher *watcher) {
  bool has_repeats = false;
  for (int64_t i = 0; i < watcher->entry_point->launch_count; i++) {
    int64_t first = find_launch(watcher->entry_point, watcher->entry_point->launches[i].kernel);
    if (first == i)
      continue;
    watcher->profiles[first].seconds += watcher->profiles[i].seconds;
    watcher->profiles[first].runs += watcher->profiles[i].runs;
    watcher->profiles[first].tasks += watcher->profiles[i].tasks;
    watcher->profiles[i] = (TallowLaunchProfile){""};
    has_repeats = true;
  }
  return has_repeats;
}

// Whether `module` is the one that the first `length` bytes of `name` spell, or lies inside it.
static bool is_within(const char *module, const char *name, size_t length) {
  return strncmp(module, name, length) == 0 && (!module[length] || module[length] == '.');
}

// A module's row stands at its first launch, if it takes a hundredth of the time.
static void print_module(const Watcher *watcher, int64_t position, size_t length, int64_t calls) {
  const char *name = watcher->profiles[position].module;
  double seconds = 0;
  for (int64_t i = 0; i < watcher->entry_point->launch_count; i++)
    if (is_within(watcher->profiles[i].module, name, length)) {
      if (i < position)
        return;
      seconds += watcher->profiles[i].seconds;
    }
  double percent = 100 * seconds / total_seconds(watcher);
  if (percent >= 1)
    printf("%10.4f %5.1f%%  %.*s\n", 1e3 * seconds / (double)calls, percent, (int)length, name);
}

static void print_modules(const Watcher *watcher, int64_t calls) {
  bool has_title = false;
  for (int64_t i = 0; i < watcher->entry_point->launch_count; i++) {
    const char *name = watcher->profiles[i].module;
    if (*name && !has_title)
      printf("%10s %6s  %s\n", "ms/call", "share", "module");
    has_title |= *name != '\0';
    for (size_t length = 1; name[length - 1]; length++)
      if (is_within(name, name, length))
        print_module(watcher, i, length, calls);
  }
}

void print_kernel_times(const Watcher *watcher, int64_t calls) {
  print_launches(watcher, calls, "launch");
  int64_t count = watcher->entry_point->launch_count;
  Watcher merged = *watcher;
  merged.profiles = must_allocate(count, sizeof *merged.profiles);
  memcpy(merged.profiles, watcher->profiles, (size_t)count * sizeof *merged.profiles);
  if (merge_launches(&merged))
    print_launches(&merged, calls, "all launches of the kernel of");
  free(merged.profiles);
  print_modules(watcher, calls);
}
