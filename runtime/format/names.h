// The names of a saved module's files and tensors.
//
// Each save has an id, "tallow-" and random hex digits, and names its code and its weights after
// it. So a save writes over nothing, and takes effect at once when its manifest is renamed into
// place. The loader, which tells libraries apart by path, never takes new code for old.
#ifndef TALLOW_RUNTIME_FORMAT_NAMES_H
#define TALLOW_RUNTIME_FORMAT_NAMES_H

#include "base/system.h"

#include <stdio.h>
#include <string.h>

#define FORMAT_NAME "tallow-module"
#define MANIFEST_FILE "manifest.json"
#define CODE_SUFFIX ".so"
#define WEIGHTS_SUFFIX ".safetensors"
#define SPIRV_SUFFIX ".spv"
#define PTX_SUFFIX ".ptx"
#define ID_PREFIX "tallow-"
// Version 2 added modules for GPUs. Version 3 added the checksums of the weights and the manifest,
// and arguments' layouts. Version 4 added builds for several CPUs, tensors that take no room, and
// constants and state that functions share.
enum { CHECKSUMS_VERSION = 3, FORMAT_VERSION = 4 };
enum { ID_DIGITS = 16, ID_LENGTH = sizeof ID_PREFIX - 1 + ID_DIGITS };

static inline bool starts_with_id(const char *text) {
  return strncmp(text, ID_PREFIX, strlen(ID_PREFIX)) == 0 &&
         strspn(text + strlen(ID_PREFIX), "0123456789abcdef") == ID_DIGITS;
}

typedef struct {
  char text[64];
} ShortText;

// The name of a tensor in the weights file. `kind` is "constant" or "state". One that several
// functions share is named after the first.
static inline ShortText stored_name(int64_t function, const char *kind, int64_t position) {
  ShortText name;
  (void)snprintf(name.text, sizeof name.text, "%lld.%s.%lld", (long long)function, kind,
                 (long long)position);
  return name;
}

// A GPU's binaries lie beside the shared object: "ID.so" has "ID.0.spv", "ID.1.spv" and so on.
static inline ShortText numbered_suffix(int64_t position, const char *kind) {
  ShortText suffix;
  (void)snprintf(suffix.text, sizeof suffix.text, ".%lld%s", (long long)position, kind);
  return suffix;
}

// The first build is "ID.so", and the others are "ID.1.so", "ID.2.so" and so on.
static inline ShortText build_suffix(int64_t position) {
  return position ? numbered_suffix(position, CODE_SUFFIX) : (ShortText){CODE_SUFFIX};
}

static inline Path beside_code(const char *code, const char *suffix) {
  Path path;
  size_t stem = strlen(code) - (ends_with(code, CODE_SUFFIX) ? strlen(CODE_SUFFIX) : 0);
  (void)snprintf(path.text, sizeof path.text, "%.*s%s", (int)stem, code, suffix);
  return path;
}

#endif
