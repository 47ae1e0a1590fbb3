// Aligned memory, memory whose zeros take no room, and a pool that keeps memory between calls.
#ifndef TALLOW_RUNTIME_BASE_MEMORY_H
#define TALLOW_RUNTIME_BASE_MEMORY_H

#include "base/system.h"

enum { HUGE_PAGE = 2 << 20 };

// Null if there is no such memory, or if `bytes` is negative. It is released with `free`.
void *allocate_aligned(int64_t bytes);

// Zeros that take no room until they are written to, aligned to a huge page if they are many.
// `unmap` releases them.
TallowStatus map_zeros(int64_t bytes, Mapping *memory);
// These work on a part of such memory. The second takes null for zeros, and writes to no page that
// is to hold only zeros.
void prefer_huge_pages(Mapping part);
void fill_sparsely(Mapping part, const void *from);

// `{0}` is an empty pool. One thread uses it at a time.
typedef struct {
  struct Chunk *chunks;
  int64_t mapped; // the bytes of the latest chunk
} MemoryPool;

void *memory_pool_take(MemoryPool *pool, int64_t bytes);
void memory_pool_return(void *memory);
void memory_pool_return_all(MemoryPool *pool);
void memory_pool_free(MemoryPool *pool);

#endif
