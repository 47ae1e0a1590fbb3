// The fuzzers' checks, and the scratch folder through which inputs reach readers of files.
#include "Fuzz.h"

#include <dirent.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static char folder[] = P_tmpdir "/tallow-fuzz-XXXXXX";

void check(bool holds, const char *promise) {
  if (holds)
    return;
  (void)fprintf(stderr, "broken promise: %s\n", promise);
  abort();
}

static void remove_folder(void) {
  DIR *entries = opendir(folder);
  for (struct dirent *entry = NULL; entries && (entry = readdir(entries));)
    unlinkat(dirfd(entries), entry->d_name, 0);
  if (entries)
    closedir(entries);
  rmdir(folder);
}

const char *scratch_path(const char *name) {
  static char path[PATH_MAX];
  if (!*path)
    check(mkdtemp(folder) && !atexit(remove_folder), "a scratch folder can be made");
  (void)snprintf(path, sizeof path, "%s/%s", folder, name);
  return path;
}

const char *write_scratch(const char *name, const void *data, size_t size) {
  const char *path = scratch_path(name);
  unlink(path); // some file systems write a file to the disk when it is truncated
  FILE *file = fopen(path, "wb");
  check(file && fwrite(data, 1, size, file) == size && !fclose(file), "scratch can be written");
  return path;
}
