// Hashes scattered memory, with which a host can see that the weights it compiled are unchanged.
// It is part of the runtime library.
#ifndef TALLOW_SPANS_H
#define TALLOW_SPANS_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct {
  const void *data;
  int64_t bytes;
} TallowSpan;

// It finds changes, and is no defence against tampering. Its values may differ between versions.
uint64_t tallow_hash_spans(const TallowSpan *spans, int64_t count);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
