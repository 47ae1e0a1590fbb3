// One build of a module's code: a shared object for one kind of CPU, which this one need not be.
#ifndef TALLOW_RUNTIME_FORMAT_BUILD_H
#define TALLOW_RUNTIME_FORMAT_BUILD_H

#include "base/system.h"

#include <jansson.h>

typedef struct {
  Mapping file;
  const char *name;         // of the compiler's target, such as "avx2"
  const char *architecture; // as triples have it
  json_t *features;         // an array of LLVM's names
  const char *fingerprint;  // empty in ABI version 1
} Build;

// Maps the file, and loads none of it. `free_build` follows a failure too.
TallowStatus read_build(const char *path, Build *build);
void free_build(Build *build);

#endif
