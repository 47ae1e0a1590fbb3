// Shared memory, with the asynchronous copies into it and reads from it. Every byte remembers who
// touched it since the last barrier, so a race is a fault even if this schedule hides it.
#include "Machine.h"

#include <string.h>

enum { NOBODY = -1, SEVERAL = -2, CHUNK = 16, MAX_COPIES = 256, MAX_READS = 1 << 14 };

typedef struct {
  uint64_t written, read; // the number of barriers that had been passed
  int16_t writer, reader;
  bool is_atomic, is_copy_target;
} Shadow;

typedef struct {
  uint32_t to, bytes, group;
  char data[CHUNK];
} Copy;

typedef struct {
  uint32_t address, group;
} AsyncRead;

static struct {
  _Alignas(CHUNK) char data[MAX_SHARED_BYTES];
  Shadow shadows[MAX_SHARED_BYTES];
  uint32_t bytes;
  uint64_t epoch;
  struct {
    Copy copies[MAX_COPIES];
    uint32_t count, group, fences;
  } threads[MAX_THREADS];
  struct {
    AsyncRead reads[MAX_READS];
    uint32_t count, group;
  } warps[MAX_THREADS / WARP];
  struct {
    uint32_t readers;       // asynchronous ones
    uint32_t writer_fences; // at the time of the last write
  } chunks[MAX_SHARED_BYTES / CHUNK];
} shared;

void reset_shared_memory(uint32_t bytes) {
  shared.bytes = bytes;
  shared.epoch++;
  if (!bytes)
    return;
  memset(shared.data, 0xFF, bytes);
  memset(shared.chunks, 0, (bytes + CHUNK - 1) / CHUNK * sizeof shared.chunks[0]);
  for (uint32_t i = 0; i < bytes; i++)
    shared.shadows[i] = (Shadow){.writer = NOBODY};
  for (uint32_t thread = 0; thread < current_launch()->threads; thread++)
    shared.threads[thread].count = shared.warps[thread / WARP].count = 0;
}

void order_shared_memory(void) { shared.epoch++; }

static void check_byte(uint32_t at, int thread, AccessKind access) {
  const Shadow *shadow = &shared.shadows[at];
  bool are_atomic = access == ATOMIC && shadow->is_atomic;
  if (shadow->is_copy_target)
    fault("shared byte %u is used before its copy has been waited for", at);
  if (shadow->written == shared.epoch && shadow->writer != thread && !are_atomic)
    fault("a race on shared byte %u: thread %d wrote it since the last barrier", at,
          shadow->writer);
  if (access != READ && shadow->read == shared.epoch && shadow->reader != thread)
    fault("a race on shared byte %u: another thread read it since the last barrier", at);
  if (access != READ && shared.chunks[at / CHUNK].readers)
    fault("shared byte %u is written while a warpgroup may be reading it", at);
}

static void *touch(uint64_t address, uint32_t bytes, uint32_t alignment, int thread,
                   AccessKind access) {
  if (address > shared.bytes || bytes > shared.bytes - address || address % alignment)
    fault("a misaligned or out-of-bounds access of %u bytes at %llu, of %u shared", bytes,
          (unsigned long long)address, shared.bytes);
  for (uint32_t at = (uint32_t)address; at < address + bytes; at++) {
    check_byte(at, thread, access);
    Shadow *shadow = &shared.shadows[at];
    if (access == READ) {
      bool has_other = shadow->read == shared.epoch && shadow->reader != thread;
      shadow->reader = (int16_t)(has_other ? SEVERAL : thread);
      shadow->read = shared.epoch;
    } else {
      shadow->writer = (int16_t)thread;
      shadow->written = shared.epoch;
      shadow->is_atomic = access == ATOMIC;
      shared.chunks[at / CHUNK].writer_fences = shared.threads[thread].fences;
    }
  }
  return shared.data + address;
}

void *shared_access(uint64_t address, uint32_t bytes, uint32_t alignment, AccessKind access) {
  return touch(address, bytes, alignment, thread_number(), access);
}

const void *shared_for_warp(uint64_t address, uint32_t bytes) {
  return touch(address, bytes, bytes, SEVERAL, READ);
}

//===- cp.async -------------------------------------------------------------------------------===//

static void mark_target(const Copy *copy, bool is_target) {
  for (uint32_t i = 0; i < copy->bytes; i++)
    shared.shadows[copy->to + i].is_copy_target = is_target;
}

void begin_copy(uint64_t to, uint64_t from, uint32_t bytes, uint32_t source_bytes) {
  __typeof__(shared.threads[0]) *thread = &shared.threads[thread_number()];
  if (thread->count == MAX_COPIES || source_bytes > bytes)
    fault("too many copies are in flight, or one reads more than it writes");
  shared_access(to, bytes, bytes, WRITE);
  Copy *copy = &thread->copies[thread->count++];
  *copy = (Copy){(uint32_t)to, bytes, thread->group};
  // Even a copy that reads nothing has to be given an aligned address.
  if (from % bytes)
    fault("a copy from the misaligned address %#llx", (unsigned long long)from);
  if (source_bytes)
    memcpy(copy->data, global_access(from, source_bytes, bytes, READ), source_bytes);
  mark_target(copy, true);
  mock_counters.async_copies++;
}

void commit_copies(void) { shared.threads[thread_number()].group++; }

void wait_for_copies(uint32_t groups_left) {
  __typeof__(shared.threads[0]) *thread = &shared.threads[thread_number()];
  uint32_t kept = 0;
  for (uint32_t i = 0; i < thread->count; i++) {
    const Copy *copy = &thread->copies[i];
    if (thread->group - copy->group <= groups_left) {
      thread->copies[kept++] = *copy;
      continue;
    }
    mark_target(copy, false);
    memcpy(shared_access(copy->to, copy->bytes, copy->bytes, WRITE), copy->data, copy->bytes);
  }
  thread->count = kept;
}

//===- wgmma ----------------------------------------------------------------------------------===//

void fence_async_proxy(void) { shared.threads[thread_number()].fences++; }

const void *begin_async_read(uint64_t address) {
  __typeof__(shared.warps[0]) *warp = &shared.warps[thread_number() / WARP];
  const void *data = shared_for_warp(address, CHUNK);
  int writer = shared.shadows[address].writer;
  if (writer != NOBODY &&
      shared.threads[writer].fences == shared.chunks[address / CHUNK].writer_fences)
    fault("thread %d wrote shared byte %u, but has no proxy fence", writer, (unsigned)address);
  if (warp->count == MAX_READS)
    fault("too many warpgroup MMAs are in flight");
  warp->reads[warp->count++] = (AsyncRead){(uint32_t)address, warp->group};
  shared.chunks[address / CHUNK].readers++;
  return data;
}

void commit_async_reads(void) { shared.warps[thread_number() / WARP].group++; }

void wait_for_async_reads(uint32_t groups_left) {
  __typeof__(shared.warps[0]) *warp = &shared.warps[thread_number() / WARP];
  uint32_t kept = 0;
  for (uint32_t i = 0; i < warp->count; i++) {
    AsyncRead read = warp->reads[i];
    if (warp->group - read.group <= groups_left) {
      warp->reads[kept++] = read;
      continue;
    }
    shared.chunks[read.address / CHUNK].readers--;
    shared_for_warp(read.address, CHUNK);
  }
  warp->count = kept;
}
