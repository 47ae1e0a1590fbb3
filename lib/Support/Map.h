// A hash map from pointers, such as the `ptr` of a value or an op, to pointers.
#ifndef TALLOW_SUPPORT_MAP_H
#define TALLOW_SUPPORT_MAP_H

#include "Support/Builder.h"

// `{0}` is an empty map. MLIR reuses the address of an erased op, so erase after the last look-up.
typedef struct {
  struct MapEntry *entries;
  size_t count, capacity;
} Map;

void *map_get(const Map *map, const void *key); // null when absent
void map_put(Builder *b, Map *map, const void *key, const void *value);
Values map_get_values(Builder *b, const Map *map, Values keys);
void map_put_values(Builder *b, Map *map, Values keys, Values values);

static inline MlirValue map_get_value(const Map *map, MlirValue key) {
  return (MlirValue){map_get(map, key.ptr)};
}

#endif
