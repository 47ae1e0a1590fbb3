// Hashes scattered memory and tracks writes to its pages, with which a host can see that the
// weights it compiled are unchanged. It is part of the runtime library.
#ifndef TALLOW_SPANS_H
#define TALLOW_SPANS_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct {
  const void *data;
  int64_t bytes;
  uint64_t hash; // finds changes, and is no defence against tampering
} TallowSpan;

// Sets the hash of each span.
void tallow_hash_spans(TallowSpan *spans, int64_t count);

// Whether each span still has its hash. It reads none after the first that does not, so a span may
// lie in memory that an earlier one vouches for. A negative count gives false.
bool tallow_spans_are_unchanged(const TallowSpan *spans, int64_t count);

// Two file descriptors, which the caller closes. They serve only the process that opened them.
typedef struct {
  int faults, pagemap;
} TallowPageTracker;

// Gives false before Linux 6.7, and where the system call `userfaultfd` is forbidden.
bool tallow_open_page_tracker(TallowPageTracker *tracker);

// Makes some whole pages count as clean until they are written to through this mapping. Such a
// write costs a page fault, which the kernel resolves: there is no signal.
bool tallow_track_pages(const TallowPageTracker *tracker, const void *data, int64_t bytes);

// Whether all pages of the spans are tracked and clean. It reads neither them nor the hashes.
// `*clean_at` starts as -1, and then marks when they were last found clean. While the process has
// had no page fault since, the answer takes no walk of the page tables.
bool tallow_pages_are_clean(const TallowPageTracker *tracker, const TallowSpan *spans,
                            int64_t count, int64_t *clean_at);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
