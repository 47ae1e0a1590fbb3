// Hands out a GPU's memory. Drivers are slow to grant blocks and limit their number, so small
// pieces share a block, and all are kept from one call to the next.
#ifndef TALLOW_RUNTIME_GPU_HEAP_H
#define TALLOW_RUNTIME_GPU_HEAP_H

#include "gpu/driver.h"

// One thread uses a heap at a time. It is empty while the fields from `pieces` on are 0.
typedef struct {
  const GpuDriver *driver;
  GpuDevice *device;
  int64_t largest_block;
  bool is_exact;        // pieces are never returned, so their sizes need not be rounded up
  int64_t shared_bytes; // if not 0, pieces of any size share blocks of this size
  struct Piece *pieces;
  int64_t count;
  Address spare; // the part of the latest shared block that is in no piece yet
  int64_t spare_bytes;
  bool has_grown, has_pinned;
} Heap;

// A piece is aligned to TALLOW_ALIGNMENT. Once the heap has stopped growing, calls that make the
// same requests get the same addresses.
TallowStatus heap_take(Heap *heap, int64_t bytes, Address *piece);
// Commands run in order, so a piece may be returned as soon as its last use has been recorded.
void heap_return(Heap *heap, Address piece);
// The pieces that this call has used so far last until `heap_free`. Later calls may use them too.
void heap_pin(Heap *heap);
// Ends a call. If it made the heap grow, the blocks that it had no use for are released, and so the
// GPU must then be idle.
void heap_return_all(Heap *heap);
void heap_free(Heap *heap);

#endif
