// A best-fit heap of a GPU's memory, which is managed from the host.
#include "gpu/heap.h"
#include "base/system.h"

#include <stdlib.h>

enum {
  SHARED_BLOCK_BYTES = 8 << 20,
  PIECES_PER_BLOCK = 8, // a piece that is larger than this share of a block gets its own
  MAX_SLACK = 4,        // a piece serves requests down to this fraction of its size
};

typedef struct Piece {
  Address address;
  int64_t bytes;
  bool starts_block, is_shared, is_taken, was_used, is_pinned;
} Piece;

// Sizes that keep growing would otherwise leave a piece behind at each step.
static int64_t size_class(int64_t bytes, bool is_shared) {
  int64_t power = TALLOW_ALIGNMENT;
  while (power < bytes)
    power *= 2;
  return is_shared ? power : round_up(bytes, power / 16);
}

static TallowStatus new_piece(Heap *heap, int64_t bytes, Piece *piece) {
  int64_t largest = heap->largest_block;
  int64_t shared_bytes = heap->shared_bytes ? heap->shared_bytes : SHARED_BLOCK_BYTES;
  shared_bytes = shared_bytes < largest ? shared_bytes : largest;
  bool is_shared = heap->shared_bytes ? bytes <= shared_bytes
                                      : size_class(bytes, true) <= shared_bytes / PIECES_PER_BLOCK;
  int64_t rounded = heap->is_exact ? bytes : size_class(bytes, is_shared);
  *piece = (Piece){.bytes = rounded <= largest ? rounded : bytes, .is_shared = is_shared};
  piece->starts_block = !is_shared || heap->spare_bytes < piece->bytes;
  heap->has_grown |= !is_shared;
  if (!is_shared)
    return heap->driver->allocate(heap->device, piece->bytes, &piece->address);
  if (piece->starts_block) {
    heap->spare_bytes = 0;
    TallowStatus status = heap->driver->allocate(heap->device, shared_bytes, &heap->spare);
    if (status)
      return status;
    heap->spare_bytes = shared_bytes;
  }
  piece->address = heap->spare;
  heap->spare += piece->bytes;
  heap->spare_bytes -= piece->bytes;
  return TALLOW_OK;
}

static TallowStatus grow(Heap *heap, int64_t bytes) {
  Piece *pieces = realloc(heap->pieces, ((size_t)heap->count + 1) * sizeof *pieces);
  if (!pieces)
    return out_of_memory();
  heap->pieces = pieces;
  TallowStatus status = new_piece(heap, bytes, &pieces[heap->count]);
  heap->count += !status;
  return status;
}

TallowStatus heap_take(Heap *heap, int64_t bytes, Address *piece) {
  if (bytes < 0 || bytes > INT64_MAX / 4)
    return out_of_memory();
  bytes = round_up(bytes ? bytes : 1, TALLOW_ALIGNMENT);
  Piece *best = NULL;
  for (int64_t i = 0; i < heap->count; i++) {
    Piece *old = &heap->pieces[i];
    if (!old->is_taken && old->bytes >= bytes && old->bytes / MAX_SLACK <= bytes &&
        (!best || old->bytes < best->bytes))
      best = old;
  }
  TallowStatus status = best ? TALLOW_OK : grow(heap, bytes);
  if (status)
    return status;
  best = best ? best : &heap->pieces[heap->count - 1];
  best->is_taken = best->was_used = true;
  *piece = best->address;
  return TALLOW_OK;
}

void heap_return(Heap *heap, Address piece) {
  for (int64_t i = 0; i < heap->count; i++)
    heap->pieces[i].is_taken &= heap->pieces[i].address != piece;
}

void heap_pin(Heap *heap) {
  for (int64_t i = 0; i < heap->count; i++)
    heap->pieces[i].is_pinned |= heap->pieces[i].was_used;
  heap->has_pinned = true;
}

void heap_return_all(Heap *heap) {
  int64_t kept = 0;
  for (int64_t i = 0; i < heap->count; i++) {
    Piece piece = heap->pieces[i];
    if (heap->has_grown && !piece.is_shared && !piece.was_used && !piece.is_pinned) {
      heap->driver->release(heap->device, piece.address);
      continue;
    }
    piece.is_taken = piece.was_used = false;
    heap->pieces[kept++] = piece;
  }
  heap->count = kept;
  heap->has_grown = false;
}

void heap_free(Heap *heap) {
  for (int64_t i = 0; i < heap->count; i++)
    if (heap->pieces[i].starts_block)
      heap->driver->release(heap->device, heap->pieces[i].address);
  free(heap->pieces);
  *heap =
      (Heap){heap->driver, heap->device, heap->largest_block, heap->is_exact, heap->shared_bytes};
}
