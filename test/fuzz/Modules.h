// Parses and prints IR for the fuzzers of the compiler, and keeps what it reports.
#ifndef TALLOW_TEST_FUZZ_MODULES_H
#define TALLOW_TEST_FUZZ_MODULES_H

#include "Fuzz.h"

#include <mlir-c/IR.h>

// Null if the text does not parse and verify. No earlier module may be alive, because the context
// is replaced from time to time: it keeps every type and attribute that it has seen.
MlirModule parse_module(const void *text, size_t size);

void print_chunk(MlirStringRef chunk, void *stream); // an MlirStringCallback, to a FILE

// In the dialects' own syntax. The caller frees it.
char *print_module(MlirModule module);

// The start of the errors since `parse_module`, a line for each.
const char *reported_errors(void);

#endif
