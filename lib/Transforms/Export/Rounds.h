// Replaces the serial loops of scans and sorts with a few rounds of parallel linalg ops.
#ifndef TALLOW_TRANSFORMS_EXPORT_ROUNDS_H
#define TALLOW_TRANSFORMS_EXPORT_ROUNDS_H

#include "Support/Inspect.h"

void replace_loops_with_rounds(Builder *b, MlirOperation function);

#endif
