// Errors, options, mapped files and the clock.
#ifndef TALLOW_RUNTIME_BASE_SYSTEM_H
#define TALLOW_RUNTIME_BASE_SYSTEM_H

#include "tallow/runtime.h"

#include <limits.h>
#include <stddef.h>

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

// Each sets what `tallow_last_error` gives, which may itself be among the arguments.
TallowStatus report(TallowStatus status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
TallowStatus out_of_memory(void);
TallowStatus file_error(const char *verb, const char *path); // with the reason in `errno`

static inline int64_t round_up(int64_t x, int64_t step) { return (x + step - 1) / step * step; }

// Fills the library's struct of options from a caller's, which may be null, smaller or larger.
TallowStatus copy_options(void *own, size_t own_bytes, const void *given, size_t given_bytes);

bool is_zero(const void *data, int64_t bytes);

// Zeroed, and not null for a count of 0.
void *new_array(int64_t count, size_t item_bytes);

// A path that does not fit is cut to one that the system refuses as too long.
typedef struct {
  char text[PATH_MAX + 1];
} Path;
Path path_in(const char *folder, const char *name, const char *suffix);
bool ends_with(const char *text, const char *suffix);

// `{0}` maps nothing, and stands for an empty file.
typedef struct {
  char *data;
  int64_t bytes;
} Mapping;

TallowStatus map_file(const char *path, Mapping *mapping); // read-only
void unmap(Mapping mapping);
// Takes a file's pages out of this process's memory. They come back when they are next used.
void release_pages(Mapping mapping);

double seconds_now(void);

#endif
