// Global memory. An address holds the number of its allocation, so every access is checked.
#include "Machine.h"

#include <stdlib.h>
#include <string.h>

#define DEVICE_TAG (UINT64_C(1) << 62)
#define MAX_BYTES (UINT64_C(1) << 33)
enum {
  OFFSET_BITS = 36,
  MAX_ALLOCATIONS = 1 << 16,
  FIRST_BYTE = 256, // so that an allocation is aligned no better than the driver promises
  POISON = 0xFF,    // a NaN in every float type
};

static struct {
  struct {
    char *data;
    size_t bytes;
  } allocations[MAX_ALLOCATIONS];
  uint64_t next;
} memory;

Counters mock_counters;

static uint64_t number_of(uint64_t address) { return (address - DEVICE_TAG) >> OFFSET_BITS; }

uint64_t device_allocate(size_t bytes) {
  char *data =
      mock_counters.live_allocations < MAX_ALLOCATIONS && bytes <= MAX_BYTES ? malloc(bytes) : NULL;
  if (!data)
    return 0;
  // Numbers go round, so that an address stays invalid for long after it is freed.
  do
    memory.next = (memory.next + 1) % MAX_ALLOCATIONS;
  while (memory.allocations[memory.next].data);
  memory.allocations[memory.next].data = memset(data, POISON, bytes);
  memory.allocations[memory.next].bytes = bytes;
  mock_counters.live_allocations++;
  return DEVICE_TAG + (memory.next << OFFSET_BITS) + FIRST_BYTE;
}

void *device_bytes(uint64_t address, size_t bytes) {
  if (number_of(address) >= MAX_ALLOCATIONS)
    return NULL;
  char *data = memory.allocations[number_of(address)].data;
  size_t size = memory.allocations[number_of(address)].bytes;
  uint64_t offset = address % (UINT64_C(1) << OFFSET_BITS) - FIRST_BYTE;
  return data && offset <= size && bytes <= size - offset ? data + offset : NULL;
}

bool device_free(uint64_t address) {
  char *data = device_bytes(address, 0);
  if (!data || data != memory.allocations[number_of(address)].data)
    return false;
  free(data);
  memory.allocations[number_of(address)].data = NULL;
  mock_counters.live_allocations--;
  return true;
}

void *global_access(uint64_t address, uint32_t bytes, uint32_t alignment, AccessKind access) {
  void *data = device_bytes(address, bytes);
  if (!data || address % alignment)
    fault("%s %s of %u bytes at %#llx", data ? "a misaligned" : "an out-of-bounds",
          access == READ ? "read" : "write", bytes, (unsigned long long)address);
  return data;
}

// The other things that a generic pointer reaches are the thread's stack and the constants.
void *generic_access(uint64_t address, uint32_t bytes, uint32_t alignment, AccessKind access) {
  if (address < MAX_SHARED_BYTES)
    return shared_access(address, bytes, alignment, access);
  if (address >> 56)
    return global_access(address, bytes, alignment, access);
  return (void *)address; // NOLINT(performance-no-int-to-ptr)
}
