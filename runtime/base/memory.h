// Aligned memory, and a pool that keeps it from one call to the next.
#ifndef TALLOW_RUNTIME_POOL_H
#define TALLOW_RUNTIME_POOL_H

#include <stdint.h>

// Null if there is no such memory, or if `bytes` is negative. It is released with `free`.
void *allocate_aligned(int64_t bytes);

// `{0}` is an empty pool. One thread uses it at a time.
typedef struct {
  struct Block *blocks;
} Pool;

void *pool_take(Pool *pool, int64_t bytes);
void pool_return(void *memory);
void pool_return_all(Pool *pool);
void pool_free(Pool *pool);

#endif
