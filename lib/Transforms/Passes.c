// The passes that take linalg on tensors to planned kernels, for any target.
#include "Support/Pass.h"

const PassInfo *const transform_passes[] = {NULL};
