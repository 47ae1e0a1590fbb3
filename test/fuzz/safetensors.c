// A checkpoint is refused with a reason, or each of its tensors lies within its files. An input
// that starts with a brace is an index, beside the shard "a".
#include "format/safetensors.h"
#include "Fuzz.h"
#include "base/tensor.h"

#include <string.h>

static const char SHARD[] = "\x36\0\0\0\0\0\0\0"
                            "{\"w\":{\"dtype\":\"F32\",\"shape\":[1],\"data_offsets\":[0,4]}}"
                            "\0\0\0\0";

static bool lies_in_a_file(const TallowCheckpoint *checkpoint, const TallowTensor *tensor) {
  int64_t bytes = count_bytes(tensor);
  for (int64_t i = 0; i < checkpoint->file_count; i++) {
    int64_t offset = (intptr_t)tensor->data - (intptr_t)checkpoint->files[i].data;
    if (offset >= 0 && bytes >= 0 && bytes <= checkpoint->files[i].bytes - offset)
      return true;
  }
  return false;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  bool is_index = size > 1 && data[0] == '{' && data[1];
  if (is_index)
    write_scratch("a", SHARD, sizeof SHARD - 1);
  const char *path = write_scratch(is_index ? "index.json" : "in.safetensors", data, size);
  TallowCheckpoint *checkpoint = NULL;
  if (tallow_checkpoint_open(path, &checkpoint)) {
    check(!checkpoint && strstr(tallow_last_error(), "tallow-fuzz-"), "the error names a file");
    return 0;
  }
  int64_t count = 0;
  const TallowWeight *weights = tallow_checkpoint_weights(checkpoint, &count);
  for (int64_t i = 0; i < count; i++) {
    const TallowTensor *tensor = &weights[i].tensor;
    check(checkpoint_find(checkpoint, weights[i].name) == tensor, "a weight is found by its name");
    check(tensor->dtype == NO_DTYPE || lies_in_a_file(checkpoint, tensor), "it lies in a file");
  }
  tallow_checkpoint_free(checkpoint);
  return 0;
}
