// The builder's lifetime: memory that is freed all at once, and the error exit.
#include "Support/Builder.h"
#include "Support/Limits.h"

#include <mlir-c/Diagnostics.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// AddressSanitizer sees an overrun only at the end of a chunk, so there each block has its own.
#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_BYTES = 0 };
#else
enum { CHUNK_BYTES = 64 * 1024 };
#endif
enum { CHECKED_STEP_BYTES = 256 * 1024 };

typedef struct ArenaChunk {
  struct ArenaChunk *next;
  size_t used, capacity;
  alignas(max_align_t) char bytes[];
} ArenaChunk;

void give_up(Builder *b) { longjmp(*b->escape, 1); }

static _Noreturn void escape(Builder *b, const char *message) {
  mlirEmitError(b->loc, message);
  give_up(b);
}

// A pass's IR grows along with its arena, so this is also where MLIR's share is looked after.
static bool has_room(Builder *b, size_t bytes) {
  b->unchecked_bytes += bytes;
  if (b->unchecked_bytes < CHECKED_STEP_BYTES)
    return true;
  b->unchecked_bytes = 0;
  return has_room_for_ops(0);
}

void *allocate(Builder *b, size_t bytes) {
  if (bytes > SIZE_MAX / 2 || !has_room(b, bytes))
    escape(b, OUT_OF_MEMORY);
  bytes = (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  ArenaChunk *chunk = b->chunks;
  if (!chunk || chunk->capacity - chunk->used < bytes) {
    size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
    chunk = calloc(1, sizeof(ArenaChunk) + capacity);
    if (!chunk)
      escape(b, OUT_OF_MEMORY);
    chunk->next = b->chunks;
    chunk->capacity = capacity;
    b->chunks = chunk;
  }
  chunk->used += bytes;
  return chunk->bytes + chunk->used - bytes;
}

void *list_reserve(Builder *b, void *items, int count, int *capacity, size_t item_bytes) {
  if (count < *capacity)
    return items;
  *capacity = count < 2 ? 4 : 2 * count;
  void *grown = allocate(b, (size_t)*capacity * item_bytes);
  if (count > 0)
    memcpy(grown, items, (size_t)count * item_bytes);
  return grown;
}

__attribute__((format(printf, 2, 0))) static const char *format_list(Builder *b, const char *format,
                                                                     va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t bytes = (size_t)vsnprintf(NULL, 0, format, again) + 1;
  va_end(again);
  char *text = allocate(b, bytes);
  (void)vsnprintf(text, bytes, format, arguments);
  return text;
}

const char *format(Builder *b, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const char *text = format_list(b, format, arguments);
  va_end(arguments);
  return text;
}

void fail(Builder *b, const char *pattern, ...) {
  if (b->is_quiet)
    give_up(b);
  va_list arguments;
  va_start(arguments, pattern);
  const char *message = format_list(b, pattern, arguments);
  va_end(arguments);
  escape(b, b->subject ? format(b, "%s: %s", b->subject, message) : message);
}

bool attempt(Builder *b, void (*step)(Builder *b, void *data), void *data) {
  const Builder saved = *b;
  jmp_buf here;
  volatile bool finished = false;
  b->escape = &here;
  if (setjmp(here) == 0) {
    step(b, data);
    finished = true;
  }
  b->escape = saved.escape;
  b->cursor = saved.cursor;
  b->loc = saved.loc;
  b->subject = saved.subject;
  b->is_quiet = saved.is_quiet;
  return finished;
}

bool with_builder(MlirOperation op, void (*step)(Builder *b, void *data), void *data) {
  Builder b = {.context = mlirOperationGetContext(op), .loc = mlirOperationGetLocation(op)};
  bool finished = attempt(&b, step, data);
  while (b.chunks) {
    ArenaChunk *next = b.chunks->next;
    free(b.chunks);
    b.chunks = next;
  }
  return finished;
}
