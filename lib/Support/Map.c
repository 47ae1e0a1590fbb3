// Open addressing with linear probing, in the builder's memory.
#include "Support/Map.h"

typedef struct MapEntry {
  const void *key, *value;
} MapEntry;

static MapEntry *find_entry(const Map *map, const void *key) {
  size_t slot = (size_t)(((uint64_t)(uintptr_t)key * 0x9E3779B97F4A7C15U) >> 32);
  for (;; slot++) {
    MapEntry *entry = &map->entries[slot & (map->capacity - 1)];
    if (!entry->key || entry->key == key)
      return entry;
  }
}

void *map_get(const Map *map, const void *key) {
  return map->capacity ? (void *)find_entry(map, key)->value : NULL;
}

void map_put(Builder *b, Map *map, const void *key, const void *value) {
  if (2 * map->count >= map->capacity) {
    Map old = *map;
    map->capacity = old.capacity ? 2 * old.capacity : 16;
    map->entries = NEW(b, MapEntry, map->capacity);
    for (size_t i = 0; i < old.capacity; i++)
      if (old.entries[i].key)
        *find_entry(map, old.entries[i].key) = old.entries[i];
  }
  MapEntry *entry = find_entry(map, key);
  map->count += !entry->key;
  *entry = (MapEntry){key, value};
}

Values map_get_values(Builder *b, const Map *map, Values keys) {
  Values values = {0};
  for (int i = 0; i < keys.count; i++)
    PUSH(b, values, map_get_value(map, keys.at[i]));
  return values;
}

void map_put_values(Builder *b, Map *map, Values keys, Values values) {
  for (int i = 0; i < keys.count; i++)
    map_put(b, map, keys.at[i].ptr, values.at[i].ptr);
}
