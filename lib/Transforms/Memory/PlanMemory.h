// What later passes need in order to read a memory plan.
#ifndef TALLOW_TRANSFORMS_MEMORY_PLANMEMORY_H
#define TALLOW_TRANSFORMS_MEMORY_PLANMEMORY_H

#include "Support/Map.h"

// The size of a static result of a kernel's call, as it is stored.
int64_t planned_bytes(Builder *b, const Map *functions, MlirValue tensor);

#endif
