// What LLVM knows about a CPU by its name, which its C API does not tell.
#ifndef TALLOW_SHIM_PROCESSORS_H
#define TALLOW_SHIM_PROCESSORS_H

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

// `features` is like "+avx2,+fma". False too if the triple's architecture has no CPU of this name.
bool processor_has_features(const char *triple, const char *name, const char *features);

#ifdef __cplusplus
}
#endif

#endif
