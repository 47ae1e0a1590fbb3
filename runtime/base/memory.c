// Takes memory from the system. Fresh pages cost a fault each, so the pool keeps its chunks for
// later calls. It is first-fit, like a static arena: the lowest addresses are used again soonest,
// and pages beyond the most that was ever alive are never touched.
#include "base/memory.h"

#include <stdalign.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MIN_HUGE_BYTES = HUGE_PAGE / 4, LARGE_CHUNK_BYTES = 256 << 20 };

// What has been taken from a chunk is in a list, by address.
typedef struct Block {
  struct Block *previous, *next;
  char *end;
  alignas(TALLOW_ALIGNMENT) char memory[];
} Block;

// Its memory starts with an empty block, which heads the list.
typedef struct Chunk {
  struct Chunk *next;
  Mapping mapping;
  alignas(TALLOW_ALIGNMENT) char memory[];
} Chunk;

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

static Block *head_of(Chunk *chunk) { return (Block *)chunk->memory; }

static void empty_chunk(Chunk *chunk) { *head_of(chunk) = (Block){.end = head_of(chunk)->memory}; }

static void *take_from(Chunk *chunk, int64_t bytes) {
  for (Block *before = head_of(chunk); before; before = before->next) {
    char *limit = before->next ? (char *)before->next : chunk->mapping.data + chunk->mapping.bytes;
    if (limit - before->end < bytes)
      continue;
    Block *block = (Block *)before->end;
    *block = (Block){before, before->next, before->end + bytes};
    if (before->next)
      before->next->previous = block;
    before->next = block;
    return block->memory;
  }
  return NULL;
}

static void free_chunk(Chunk *chunk) { unmap(chunk->mapping); }

static Chunk *map_chunk(int64_t bytes) {
  Mapping mapping = {0};
  if (map_zeros((int64_t)(sizeof(Chunk) + sizeof(Block)) + bytes, &mapping))
    return NULL;
  prefer_huge_pages(mapping);
  Chunk *chunk = (Chunk *)mapping.data;
  *chunk = (Chunk){.mapping = mapping};
  empty_chunk(chunk);
  return chunk;
}

// It takes the place of those that are idle. Addresses cost nothing until they are touched, so it
// has room to spare if the system allows, and there are few even while sizes keep growing.
static Chunk *add_chunk(MemoryPool *pool, int64_t bytes) {
  Chunk **link = &pool->chunks;
  while (*link) {
    Chunk *chunk = *link;
    if (head_of(chunk)->next) {
      link = &chunk->next;
    } else {
      *link = chunk->next;
      free_chunk(chunk);
    }
  }
  int64_t roomy = pool->mapped + 2 * bytes;
  if (roomy >= MIN_HUGE_BYTES && roomy < LARGE_CHUNK_BYTES)
    roomy = LARGE_CHUNK_BYTES;
  *link = map_chunk(roomy);
  if (!*link)
    *link = map_chunk(bytes);
  if (*link)
    pool->mapped = (*link)->mapping.bytes;
  return *link;
}

void *memory_pool_take(MemoryPool *pool, int64_t bytes) {
  if (bytes < 0 || bytes > INT64_MAX / 8)
    return NULL;
  bytes = (int64_t)sizeof(Block) + round_up(bytes, TALLOW_ALIGNMENT) + TALLOW_ALIGNMENT;
  for (Chunk *chunk = pool->chunks; chunk; chunk = chunk->next) {
    void *memory = take_from(chunk, bytes);
    if (memory)
      return memory;
  }
  Chunk *chunk = add_chunk(pool, bytes);
  return chunk ? take_from(chunk, bytes) : NULL;
}

void memory_pool_return(void *memory) {
  Block *block = (Block *)((char *)memory - offsetof(Block, memory));
  block->previous->next = block->next;
  if (block->next)
    block->next->previous = block->previous;
}

// Gaps in different chunks cannot join, so the next call starts again, with one larger chunk.
void memory_pool_return_all(MemoryPool *pool) {
  if (pool->chunks && !pool->chunks->next)
    empty_chunk(pool->chunks);
  else
    memory_pool_free(pool);
}

void memory_pool_free(MemoryPool *pool) {
  while (pool->chunks) {
    Chunk *next = pool->chunks->next;
    free_chunk(pool->chunks);
    pool->chunks = next;
  }
}
