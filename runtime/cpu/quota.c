// Finds the process's group in each mounted hierarchy, of version 1 or 2, and reads its quota and
// those of its ancestors. It also derives the default number of threads.
#include "cpu/quota.h"
#include "base/system.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int omp_get_num_procs(void); // those in the calling thread's affinity mask

static int least(int x, int y) { return x < y ? x : y; }

// The number at a position in a file's first line, or 0 if there is none, as for "max".
static long long read_number(const char *folder, const char *name, int position) {
  FILE *file = fopen(path_in(folder, name, "").text, "re");
  if (!file)
    return 0;
  char line[64] = "";
  char *next = fgets(line, sizeof line, file);
  (void)fclose(file);
  long long number = 0;
  for (int i = 0; next && i <= position; i++)
    number = strtoll(next, &next, 10);
  return number;
}

static int quota_of_group(const char *folder, bool is_v2) {
  long long quota = read_number(folder, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
  long long period = read_number(folder, is_v2 ? "cpu.max" : "cpu.cfs_period_us", is_v2);
  if (quota <= 0 || period <= 0 || quota / period >= INT_MAX)
    return INT_MAX;
  return (int)((quota - 1) / period + 1);
}

static bool names_cpu(char *items) {
  while (items)
    if (strcmp(strsep(&items, ",\n"), "cpu") == 0)
      return true;
  return false;
}

// The lines are "id:controllers:group", and version 2 lists no controllers.
static Path find_group(const char *proc, bool is_v2) {
  Path group = {""};
  FILE *file = fopen(path_in(proc, "cgroup", "").text, "re");
  if (!file)
    return group;
  for (Path line; fgets(line.text, sizeof line.text, file);) {
    char *rest = line.text;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":");
    if (rest && (is_v2 ? !*controllers : names_cpu(controllers)))
      (void)snprintf(group.text, sizeof group.text, "%s", strsep(&rest, "\n"));
  }
  (void)fclose(file);
  return group;
}

// The line is "id parent device root folder ... - type source options". A container may have only
// its own group mounted, and that is then the `root`.
static int quota_of_mount(const char *proc, char *line) {
  char *tail = strstr(line, " - cgroup");
  if (!tail)
    return INT_MAX;
  bool is_v2 = tail[strlen(" - cgroup")] == '2';
  if (!is_v2 && !names_cpu(strrchr(tail, ' ') + 1))
    return INT_MAX;
  const char *root = NULL;
  for (int i = 0; i < 4; i++)
    root = strsep(&line, " ");
  const char *mount = strsep(&line, " ");
  if (!mount)
    return INT_MAX;
  Path group = find_group(proc, is_v2);
  size_t shared = strcmp(root, "/") == 0 ? 0 : strlen(root);
  const char *below = strncmp(group.text, root, shared) == 0 ? group.text + shared : "";
  Path folder;
  (void)snprintf(folder.text, sizeof folder.text, "%s%s/", mount, below);
  int quota = INT_MAX;
  for (char *slash = NULL; (slash = strrchr(folder.text + strlen(mount), '/'));) {
    *slash = '\0';
    quota = least(quota, quota_of_group(folder.text, is_v2));
  }
  return quota;
}

int cpu_quota(const char *proc) {
  int quota = INT_MAX;
  FILE *file = fopen(path_in(proc, "mountinfo", "").text, "re");
  if (!file)
    return quota;
  for (Path line; fgets(line.text, sizeof line.text, file);)
    quota = least(quota, quota_of_mount(proc, line.text));
  (void)fclose(file);
  return quota;
}

int tallow_default_threads(void) {
  const char *setting = getenv("OMP_NUM_THREADS");
  long asked = setting ? strtol(setting, NULL, 10) : 0;
  if (asked > 0 && asked <= INT_MAX)
    return (int)asked;
  static atomic_int quota;
  if (!quota)
    quota = cpu_quota("/proc/self");
  return least(omp_get_num_procs(), quota);
}
