// The hash by which the runtime sees that builds for several CPUs can share one copy of the
// weights.
#ifndef TALLOW_TARGET_HOST_FINGERPRINT_H
#define TALLOW_TARGET_HOST_FINGERPRINT_H

#include "Support/Builder.h"

// Exports it as TALLOW_FINGERPRINT_SYMBOL. `prepare` may be null.
void define_fingerprint(Builder *b, MlirOperation module, MlirOperation prepare, Ops functions);

#endif
