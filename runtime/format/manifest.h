// A saved module's manifest.json, which docs/deploying.md describes.
#ifndef TALLOW_RUNTIME_FORMAT_MANIFEST_H
#define TALLOW_RUNTIME_FORMAT_MANIFEST_H

#include "format/build.h"
#include "format/folder.h"

// In "omitted", in place of the name of an equal tensor.
#define ALL_ZEROS "zeros"

// Everything points into `json`, which the caller releases after a failure too.
typedef struct {
  const char *folder;
  json_t *json;
  json_int_t version, weights_bytes;
  const char *id, *target, *weights_checksum;
  json_t *other_builds, *binaries, *omitted; // each may be null
  json_t *interfaces;
} Manifest;

TallowStatus read_manifest(const char *folder, Manifest *m);
TallowStatus damaged_manifest(const Manifest *m, const char *fault);

typedef struct {
  const char *architecture;
  json_t *features, *code;
} BuildEntry;

static inline int64_t count_builds(const Manifest *m) {
  return 1 + (int64_t)json_array_size(m->other_builds);
}
BuildEntry build_entry(const Manifest *m, int64_t position);

// Holds a file of code against its entry. The system's loader, or a GPU's driver, would crash on
// damaged code.
TallowStatus check_code(const Manifest *m, json_t *entry, const char *suffix);
TallowStatus check_size(const char *path, long long expected);
TallowStatus compare_checksums(const char *name, ShortText found, const char *expected);

// What a save has besides its weights' file.
typedef struct {
  const Build *builds; // the first is the one that needs least
  int64_t build_count;
  const char *gpu_target, *binary_suffix; // null for the CPU
  const Mapping *binaries;
  int64_t binary_count;
  json_t *weights, *interfaces;
} Contents;

// Writes the code, and then the manifest, with which the save takes effect.
TallowStatus commit_module(const Folder *folder, const Contents *contents);

#endif
