// Says what this CPU can run.
#ifndef TALLOW_RUNTIME_CPU_FEATURES_H
#define TALLOW_RUNTIME_CPU_FEATURES_H

#include "tallow/runtime.h"

#include <jansson.h>

const char *cpu_architecture(void);
// Lists the features that `subject` needs and this CPU lacks. They are named as LLVM names them,
// and one that is unknown here counts as absent.
TallowStatus require_cpu_features(const json_t *names, const char *subject);

#endif
