// DLPack's versioned tensors, for a <dlpack/dlpack.h> that is older than version 1.0 and lacks
// them.
#ifndef TALLOW_DLPACK_H
#define TALLOW_DLPACK_H

#include <dlpack/dlpack.h>
#include <stdint.h>

#ifndef DLPACK_FLAG_BITMASK_READ_ONLY

#define DLPACK_FLAG_BITMASK_READ_ONLY UINT64_C(1)

typedef struct {
  uint32_t major, minor;
} DLPackVersion;

// Another major version may lay out all that follows `deleter` differently.
typedef struct DLManagedTensorVersioned {
  DLPackVersion version;
  void *manager_ctx;
  void (*deleter)(struct DLManagedTensorVersioned *self);
  uint64_t flags;
  DLTensor dl_tensor;
} DLManagedTensorVersioned;

#endif

#endif
