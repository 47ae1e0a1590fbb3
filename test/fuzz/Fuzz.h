// What the fuzzers share. Each defines libFuzzer's entry point, and aborts when a promise is
// broken.
#ifndef TALLOW_TEST_FUZZ_FUZZ_H
#define TALLOW_TEST_FUZZ_FUZZ_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);
// A fuzzer may define these too.
int LLVMFuzzerInitialize(int *argc, char ***argv);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t capacity, unsigned seed);

void check(bool holds, const char *promise);

// The path of a file in a folder of this process's own, which goes when the process exits. The text
// lasts until the next call.
const char *scratch_path(const char *name);
const char *write_scratch(const char *name, const void *data, size_t size); // gives its path

#endif
