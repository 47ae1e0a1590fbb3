// What the files of the C API share.
#ifndef TALLOW_CAPI_PROGRAM_H
#define TALLOW_CAPI_PROGRAM_H

#include "Support/Builder.h"
#include "tallow/compiler.h"

#include <mlir-c/Diagnostics.h>
#include <stdio.h>

// Text that grows as it is written to `stream`.
typedef struct {
  FILE *stream;
  char *bytes;
  size_t size;
  bool is_cut;
} Text;

enum { MAX_BUILDS = 16 };

struct TallowProgram {
  MlirContext context;
  MlirModule module;
  char *source; // for the lines that diagnostics quote
  size_t source_bytes;
  Text diagnostics, printed;
  const char *build_paths[MAX_BUILDS]; // the context keeps their text
  bool is_abandoned; // memory ran out inside MLIR, so the context and the module are not sound
};

// An MlirStringCallback that writes to a FILE.
void write_chunk(MlirStringRef chunk, void *stream);

// An MlirDiagnosticHandler that adds to the diagnostics of `data`, a TallowProgram.
MlirLogicalResult record_diagnostic(MlirDiagnostic diagnostic, void *data);

// Adds a line to the diagnostics, and gives false.
bool refuse(TallowProgram *program, const char *pattern, ...) __attribute__((format(printf, 2, 3)));

// Starts a call of the API: forgets earlier diagnostics, and says whether the program can be used.
bool begin_call(TallowProgram *program);
// Runs `step`, and says whether the memory lasted.
bool with_memory(TallowProgram *program, void (*step)(void *data), void *data);
// Does both, with a `step` on the parsed module.
bool with_module(TallowProgram *program, void (*step)(Builder *b, void *data), void *data);

bool is_planned(Builder *b, MlirOperation module); // whether it has kernels and a memory plan
// Makes the CPU's pipeline choose tiles for this CPU. Configs in the IR hold for the target that
// they were written for, and for a build that runs here.
void tile_for(Builder *b, MlirOperation module, const char *cpu, const char *triple);
const char *target_with_pipeline(const char *pipeline); // its name, or null
// The part of `pipeline` that is left to run, if it is a target's and `module` has its kernels.
const char *remaining_pipeline(Builder *b, MlirOperation module, const char *pipeline);
// `module` is the program's, or a copy of it.
void run_pipeline(Builder *b, TallowProgram *program, MlirOperation module, const char *pipeline);

#endif
