// The table of chips. PTX for one of them runs on every later one too, except that of sm_90a.
#include "Target/Description/Chips.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Integers.h"

#include "tallow/gpu_abi.h"

#include <strings.h>

// Lavapipe allows 65,535 iterations, and a tiled matmul runs up to four for each step along K.
const Chip vulkan_chip = {"vulkan",
                          .instruction = FMA,
                          .shared_bytes = 16 << 10,
                          .max_shared_bytes = TALLOW_MATRIX_SHARED_BYTES,
                          .max_serial_k = 16384,
                          .may_have_matrices = true};

#define NVIDIA(best, most_kib)                                                                     \
  .instruction = (best), .shared_bytes = 48 << 10, .max_shared_bytes = (most_kib) << 10

// The limit is the least among the chips that run the code.
static const Chip chips[] = {
    {"sm_75", NVIDIA(FMA, 64)},      {"sm_80", NVIDIA(MMA_SYNC, 99)},
    {"sm_86", NVIDIA(MMA_SYNC, 99)}, {"sm_87", NVIDIA(MMA_SYNC, 99)},
    {"sm_89", NVIDIA(MMA_SYNC, 99)}, {"sm_90", NVIDIA(MMA_SYNC, 99)},
    {"sm_90a", NVIDIA(WGMMA, 227)},
};

const Chip *select_chip(Builder *b, MlirOperation module, const char *name) {
  if (!*name)
    name = get_attr(module, ATTR_CHIP).ptr ? attr_string(get_attr(module, ATTR_CHIP)) : "sm_80";
  const char *names = "";
  for (int i = 0; i < COUNT(chips); i++) {
    if (strcasecmp(name, chips[i].name) == 0) {
      set_attr(module, ATTR_CHIP, string_attr(b, chips[i].name));
      return &chips[i];
    }
    names = format(b, "%s%s%s", names, i ? ", " : "", chips[i].name);
  }
  fail(b, "there is no chip '%s': the chips are %s, and later GPUs run the code of sm_90", name,
       names);
}

int group_size_for(int64_t terms) {
  return terms == INT64_MAX ? MAX_THREADS / 2
                            : power_of_two(terms / TERMS_PER_THREAD, 1, MAX_THREADS);
}
