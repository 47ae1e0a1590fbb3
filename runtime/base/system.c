// Wraps the system calls that the rest of the runtime shares.
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static _Thread_local char last_error[2048];

const char *tallow_last_error(void) { return last_error; }

TallowStatus report(TallowStatus status, const char *format, ...) {
  char message[sizeof last_error];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(message, sizeof message, format, arguments);
  va_end(arguments);
  memcpy(last_error, message, strlen(message) + 1);
  return status;
}

TallowStatus out_of_memory(void) { return report(TALLOW_OUT_OF_MEMORY, "out of memory"); }

TallowStatus file_error(const char *verb, const char *path) {
  return report(TALLOW_FILE_ERROR, "cannot %s %.1024s: %s", verb, path, strerror(errno));
}

TallowStatus copy_options(void *own, size_t own_bytes, const void *given, size_t given_bytes) {
  memset(own, 0, own_bytes);
  if (!given)
    return TALLOW_OK;
  memcpy(own, given, given_bytes < own_bytes ? given_bytes : own_bytes);
  if (given_bytes <= own_bytes ||
      is_zero((const char *)given + own_bytes, (int64_t)(given_bytes - own_bytes)))
    return TALLOW_OK;
  return report(TALLOW_INVALID_ARGUMENT,
                "an option is set that this runtime is too old to know: upgrade Tallow");
}

bool is_zero(const void *data, int64_t bytes) {
  const char *first = data;
  return !bytes || (!*first && memcmp(first, first + 1, (size_t)bytes - 1) == 0);
}

void *new_array(int64_t count, size_t item_bytes) { return calloc((size_t)count + 1, item_bytes); }

Path path_in(const char *folder, const char *name, const char *suffix) {
  Path path;
  const char *slash = ends_with(folder, "/") ? "" : "/";
  (void)snprintf(path.text, sizeof path.text, "%s%s%s%s", folder, slash, name, suffix);
  return path;
}

bool ends_with(const char *text, const char *suffix) {
  size_t length = strlen(text);
  return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

static TallowStatus map_descriptor(int file, const char *path, Mapping *mapping) {
  struct stat status;
  if (fstat(file, &status))
    return file_error("read", path);
  if (!S_ISREG(status.st_mode))
    return report(TALLOW_FILE_ERROR, "cannot read %s: it is not a regular file", path);
  if (!status.st_size)
    return TALLOW_OK;
  void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_SHARED, file, 0);
  if (data == MAP_FAILED)
    return file_error("map", path);
  *mapping = (Mapping){data, status.st_size};
  return TALLOW_OK;
}

TallowStatus map_file(const char *path, Mapping *mapping) {
  *mapping = (Mapping){0};
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // a FIFO would block
  if (file < 0)
    return file_error("read", path);
  TallowStatus status = map_descriptor(file, path, mapping);
  close(file);
  return status;
}

void unmap(Mapping mapping) {
  if (mapping.data)
    munmap(mapping.data, (size_t)mapping.bytes);
}

void release_pages(Mapping mapping) {
  if (mapping.data)
    madvise(mapping.data, (size_t)mapping.bytes, MADV_DONTNEED);
}

double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}
