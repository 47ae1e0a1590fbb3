// A .npy file is refused with a reason, or gives a tensor that survives being written and read.
#include "Fuzz.h"
#include "Run.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  int64_t wanted = size % 2 ? TALLOW_BF16 : TALLOW_F32;
  TallowView view;
  if (read_npy(write_scratch("in.npy", data, size), wanted, &view)) {
    check(strstr(tallow_last_error(), "in.npy"), "the error names the file");
    return 0;
  }
  TallowTensor first;
  check(!clone_view(&view, &first), "what is read can be copied");
  free(view.tensor.data);
  size_t bytes = (size_t)count_bytes(&first);
  check(bytes < size, "the elements came from the file");
  const char *copy = write_scratch("out.npy", "", 0);
  check(!write_npy(copy, &first) && !read_npy(copy, wanted, &view), "what is written is read");
  TallowTensor second = view.tensor;
  check(first.dtype == second.dtype && same_shape(&first, &second) &&
            memcmp(first.data, second.data, bytes) == 0,
        "what is read is what was written");
  free(first.data);
  free(second.data);
  return 0;
}
