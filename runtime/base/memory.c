// Takes memory from the system. The pool is best-fit: fresh pages cost a fault each, so blocks are
// kept for later calls.
#include "base/memory.h"

#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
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

TallowStatus map_zeros(int64_t bytes, Mapping *memory) {
  if (!bytes)
    return TALLOW_OK;
  int64_t slack = bytes >= MIN_HUGE_BYTES ? HUGE_PAGE : 0;
  bytes = slack ? round_up(bytes, HUGE_PAGE) : bytes;
  char *data = mmap(NULL, (size_t)(bytes + slack), PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED)
    return out_of_memory();
  int64_t skipped = slack ? -(intptr_t)data & (HUGE_PAGE - 1) : 0;
  if (skipped)
    munmap(data, (size_t)skipped);
  if (slack)
    munmap(data + skipped + bytes, (size_t)(slack - skipped));
  *memory = (Mapping){data + skipped, bytes};
  return TALLOW_OK;
}

static bool advise_whole_pages(Mapping part, int advice) {
  int64_t page = getpagesize();
  int64_t skipped = -(intptr_t)part.data & (page - 1);
  int64_t bytes = (part.bytes - skipped) / page * page;
  return bytes > 0 && !madvise(part.data + skipped, (size_t)bytes, advice);
}

void prefer_huge_pages(Mapping part) {
  if (part.bytes >= MIN_HUGE_BYTES)
    advise_whole_pages(part, MADV_HUGEPAGE);
}

void fill_sparsely(Mapping part, const void *from) {
  int64_t page = getpagesize();
  bool was_dropped = advise_whole_pages(part, MADV_DONTNEED); // which locked memory refuses
  for (int64_t at = 0, bytes = 0; at < part.bytes; at += bytes) {
    char *to = part.data + at;
    bytes = page - (intptr_t)to % page;
    bytes = bytes < part.bytes - at ? bytes : part.bytes - at;
    if (from && !is_zero((const char *)from + at, bytes))
      memcpy(to, (const char *)from + at, (size_t)bytes);
    else if (!(was_dropped && bytes == page) && !is_zero(to, bytes))
      memset(to, 0, (size_t)bytes);
  }
}

void *memory_pool_take(MemoryPool *pool, int64_t bytes) {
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

void memory_pool_return(void *memory) {
  ((Block *)((char *)memory - offsetof(Block, memory)))->is_taken = false;
}

void memory_pool_return_all(MemoryPool *pool) {
  for (Block *block = pool->blocks; block; block = block->next)
    block->is_taken = false;
}

void memory_pool_free(MemoryPool *pool) {
  while (pool->blocks) {
    Block *next = pool->blocks->next;
    free(pool->blocks);
    pool->blocks = next;
  }
}
