// A best-fit pool. Fresh pages cost a fault each, so blocks are kept for later calls.
#include "base/memory.h"

#include "tallow/abi.h"

#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <sys/mman.h>

enum {
  HUGE_PAGE = 2 << 20,
  MIN_HUGE_BYTES = HUGE_PAGE / 4,
  MAX_SLACK = 4, // a block serves requests down to this fraction of its size
};

typedef struct Block {
  struct Block *next;
  int64_t bytes;
  bool is_taken;
  alignas(TALLOW_ALIGNMENT) char memory[];
} Block;

void *allocate_aligned(int64_t bytes) {
  if (bytes < 0 || bytes > INT64_MAX / 2)
    return NULL;
  // Small pages overrun the TLB, and land in the cache's sets unevenly.
  size_t alignment = bytes >= MIN_HUGE_BYTES ? HUGE_PAGE : TALLOW_ALIGNMENT;
  size_t size = ((size_t)bytes / alignment + 1) * alignment;
  void *memory = NULL;
  if (posix_memalign(&memory, alignment, size))
    return NULL;
  if (alignment == HUGE_PAGE)
    madvise(memory, size, MADV_HUGEPAGE);
  return memory;
}

void *pool_take(Pool *pool, int64_t bytes) {
  if (bytes < 0 || bytes > INT64_MAX / 2)
    return NULL;
  bytes += TALLOW_ALIGNMENT;
  Block *best = NULL;
  Block **outgrown = NULL;
  for (Block **link = &pool->blocks; *link; link = &(*link)->next) {
    Block *block = *link;
    if (block->is_taken)
      continue;
    if (block->bytes < bytes && (!outgrown || block->bytes > (*outgrown)->bytes))
      outgrown = link;
    if (block->bytes >= bytes && block->bytes / MAX_SLACK <= bytes &&
        (!best || block->bytes < best->bytes))
      best = block;
  }
  if (!best) {
    // Sizes that keep growing would otherwise leave a block behind at each step.
    if (outgrown) {
      Block *block = *outgrown;
      *outgrown = block->next;
      free(block);
    }
    best = allocate_aligned((int64_t)sizeof(Block) + bytes);
    if (!best)
      return NULL;
    *best = (Block){pool->blocks, bytes};
    pool->blocks = best;
  }
  best->is_taken = true;
  return best->memory;
}

void pool_return(void *memory) {
  ((Block *)((char *)memory - offsetof(Block, memory)))->is_taken = false;
}

void pool_return_all(Pool *pool) {
  for (Block *block = pool->blocks; block; block = block->next)
    block->is_taken = false;
}

void pool_free(Pool *pool) {
  while (pool->blocks) {
    Block *next = pool->blocks->next;
    free(pool->blocks);
    pool->blocks = next;
  }
}
