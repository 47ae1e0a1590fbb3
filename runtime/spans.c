// Hashes scattered memory with libxxhash.
#include "tallow/spans.h"

#include <xxhash.h>

// Samples are far apart, so each would otherwise wait for its own cache miss.
enum { PREFETCHED_SPANS = 16 };

uint64_t tallow_hash_spans(const TallowSpan *spans, int64_t count) {
  uint64_t hash = 0;
  for (int64_t i = 0; i < count; i++) {
    if (i + PREFETCHED_SPANS < count)
      __builtin_prefetch(spans[i + PREFETCHED_SPANS].data);
    hash = 31 * hash + XXH3_64bits(spans[i].data, (size_t)spans[i].bytes);
  }
  return hash;
}
