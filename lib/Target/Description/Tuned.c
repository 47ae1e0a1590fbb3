// `scripts/bundle adopt` writes these rows, one to a line, from the report of a run on a GPU.
#include "Target/Description/Tuned.h"

// clang-format off
const TunedConfig tuned_configs[] = {
    {0},
};
// clang-format on
