// Makes updates through views into updates of the tensor itself.
#ifndef TALLOW_TRANSFORMS_MEMORY_FOLDUPDATES_H
#define TALLOW_TRANSFORMS_MEMORY_FOLDUPDATES_H

#include "Support/Map.h"

// `known` is for `sizes_of`. What this replaces is left unused.
void fold_updates(Builder *b, Map *known, MlirOperation function);

#endif
