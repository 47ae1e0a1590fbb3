// The safetensors format: eight bytes with the length of a JSON header, that header, and the data.
#ifndef TALLOW_RUNTIME_FORMAT_SAFETENSORS_H
#define TALLOW_RUNTIME_FORMAT_SAFETENSORS_H

#include "base/system.h"

#include "tallow/saving.h"

#include <jansson.h>

// The weights point into the files and the headers.
struct TallowCheckpoint {
  int64_t file_count;
  Mapping *files;
  json_t *headers; // an array, with one for each file
  int64_t weight_count;
  TallowWeight *weights;
};

// Null if it has none of that name.
const TallowTensor *checkpoint_find(const TallowCheckpoint *checkpoint, const char *name);

// A tensor as a file describes it. One whose dtype the format lacks is a row of bytes.
TallowTensor stored_form(const TallowTensor *tensor);

// A header that is being built, and the bytes of the data that it describes so far.
typedef struct {
  json_t *json;
  int64_t data_bytes;
} Header;

// Gives a tensor a place, at a multiple of TALLOW_ALIGNMENT from the start of the data.
TallowStatus header_add(Header *header, const char *name, const TallowTensor *tensor,
                        int64_t *offset);
// All that comes ahead of the data, padded to TALLOW_ALIGNMENT and to at least `*bytes`. The caller
// frees it.
char *header_encode(const Header *header, int64_t *bytes);

#endif
