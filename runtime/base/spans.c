// Hashes scattered memory with libxxhash.
#include "tallow/spans.h"

#include <xxhash.h>

enum {
  LINE_BYTES = 64,
  PREFETCHED_SPANS = 32, // they are far apart, so each would otherwise wait for its own miss
  PREFETCHED_BYTES = 2048,
};

static void prefetch(TallowSpan span) {
  int64_t bytes = span.bytes < PREFETCHED_BYTES ? span.bytes : PREFETCHED_BYTES;
  __builtin_prefetch(span.data);
  for (int64_t end = bytes - 1; end > 0; end -= LINE_BYTES)
    __builtin_prefetch((const char *)span.data + end);
}

static uint64_t hash_of(TallowSpan span) { return XXH3_64bits(span.data, (size_t)span.bytes); }

void tallow_hash_spans(TallowSpan *spans, int64_t count) {
  for (int64_t i = 0; i < count; i++)
    spans[i].hash = hash_of(spans[i]);
}

bool tallow_spans_are_unchanged(const TallowSpan *spans, int64_t count) {
  for (int64_t i = -PREFETCHED_SPANS; i < count; i++) {
    if (i + PREFETCHED_SPANS < count)
      prefetch(spans[i + PREFETCHED_SPANS]);
    if (i >= 0 && hash_of(spans[i]) != spans[i].hash)
      return false;
  }
  return count >= 0;
}
