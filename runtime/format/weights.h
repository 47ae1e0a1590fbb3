// A saved module's file of constants and state. Equal tensors are in it once, and state that is all
// zeros is not in it at all. The manifest lists what is omitted.
#ifndef TALLOW_RUNTIME_FORMAT_WEIGHTS_H
#define TALLOW_RUNTIME_FORMAT_WEIGHTS_H

#include "format/manifest.h"
#include "format/safetensors.h"

// Gives a tensor its data. That stays null for state that is all zeros.
TallowStatus find_stored(const Manifest *m, const TallowCheckpoint *file, ShortText name,
                         bool is_state, TallowTensor *tensor);

// A file that is being written. `{0}` but for the first two fields is a new one.
typedef struct {
  const Folder *folder;
  const TallowSaveOptions *options; // for its progress
  int64_t count;
  TallowTensor *tensors;
  struct Entry *entries;
  json_t *omitted;
  Mapping file;
  int64_t header_bytes, data_bytes;
  int64_t bytes_written, bytes_in_all;
  bool is_stopped;
} WeightsWriter;

// The steps come in this order, and `free_writer` follows any of them.
TallowStatus begin_weights(WeightsWriter *w, int64_t most_tensors);
// Without data, state is all zeros, and a constant has yet to be computed.
void add_tensor(WeightsWriter *w, ShortText name, bool is_state, const TallowTensor *tensor);
TallowStatus lay_out_weights(WeightsWriter *w); // which creates the file
// Gives such a constant its place in the file, or null if the save is to stop.
void *place_tensor(WeightsWriter *w, int64_t position);
// Copies the others, and gives the manifest's "weights".
TallowStatus finish_weights(WeightsWriter *w, json_t **description);
void free_writer(WeightsWriter *w);

#endif
