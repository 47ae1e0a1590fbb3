// Parses, transforms and prints IR, and turns it into code that tallow/runtime.h loads.
//
// Programs share nothing, so threads may work on different ones at once. A function that returns
// false or null has left its reasons in the program's diagnostics.
#ifndef TALLOW_COMPILER_H
#define TALLOW_COMPILER_H

#include "tallow/saving.h"

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

// Receives one item of a list. The text lasts only as long as the call.
typedef void (*TallowTextVisitor)(const char *text, void *user);

// These name ops as "aten.add.Tensor" does. The conversion to linalg takes the lowered ops, and
// also the composite ones, which PyTorch itself can decompose.
void tallow_for_each_registered_op(TallowTextVisitor visit, void *user);
void tallow_for_each_lowered_op(TallowTextVisitor visit, void *user);
void tallow_for_each_composite_op(TallowTextVisitor visit, void *user);

// For a host with MLIR contexts of its own: adds MLIR's dialects and Tallow's to `registry`, and
// registers their passes and pipelines by name.
struct MlirDialectRegistry;
void tallow_register(struct MlirDialectRegistry registry);

// Takes the code of the compiler, MLIR and LLVM out of the process's resident memory: about 110 MB
// after a compile. The next compile maps it again, in about 10 ms. Any thread may call it at any
// time.
void tallow_trim_compiler(void);

// A module of IR, with its own MLIR context.
typedef struct TallowProgram TallowProgram;

TallowProgram *tallow_program_create(void); // null only when memory has run out
void tallow_program_free(TallowProgram *program);

// What the latest call on the program reported, each message with its source lines.
const char *tallow_program_diagnostics(TallowProgram *program);

// Whether that call failed for lack of memory. The program is then good only for freeing.
bool tallow_program_ran_out_of_memory(TallowProgram *program);

// Reads and verifies text or bytecode. A program does so once, before anything below.
bool tallow_program_parse(TallowProgram *program, const void *source, size_t bytes);
bool tallow_program_parse_file(TallowProgram *program, const char *path);

// The pipeline that compiles for "cpu", "vulkan" or "cuda", in any letter case; or else null.
// "cuda" may name a chip, as in "cuda:sm_90a".
const char *tallow_target_pipeline(const char *target);

// Runs a pipeline such as "builtin.module(tallow-cpu-pipeline)". If that is a target's, and the IR
// has its kernels and its memory plan already, it starts at code generation.
bool tallow_program_run(TallowProgram *program, const char *pipeline);

// The text lasts until the program is printed again or freed.
const char *tallow_program_print(TallowProgram *program, bool with_locations);

// The same with locations, but the text only names each `dense_resource`. It compiles to the same
// code, so a front end can keep it for a later build without keeping the weights.
const char *tallow_program_print_without_weights(TallowProgram *program);

// Makes tallow-cpu-pipeline choose its tiles for another CPU. `cpu` is "host", another of that
// pipeline's targets, or LLVM's name for a CPU; `triple` is like "aarch64-linux-gnu". Either may be
// null, and then follows from the other.
bool tallow_program_choose_cpu(TallowProgram *program, const char *cpu, const char *triple);

// Names the libdevice.10.bc that CUDA kernels are linked with, unless TALLOW_LIBDEVICE does.
bool tallow_program_use_libdevice(TallowProgram *program, const char *path);

// Writes what a target's pipeline left. `cpu` is as above, and need not be the one that was chosen:
// a build for "host" runs here, and packs the weights as the chosen CPU's build reads them.
bool tallow_program_write_shared_object(TallowProgram *program, const char *cpu, const char *path);

// Writes the same for `cpu` and `triple`, and describes it for `TallowSaveOptions`. The description
// points to `path`, and to text that lasts as long as the library.
bool tallow_program_write_foreign_code(TallowProgram *program, const char *cpu, const char *triple,
                                       const char *path, TallowForeignCode *code);

// Visits the CPUs that a saved module needs builds for, one for each target. `cpus` is a list of
// names, separated by commas. If it and `triple` are both null, they are "host" and then, on
// x86-64, those of "avx2", "avx512" and "avx512vnni" that the host is not. Targets that differ only
// in dot instructions count as one, unless the program has 8-bit tensors.
bool tallow_program_for_each_cpu(TallowProgram *program, const char *cpus, const char *triple,
                                 TallowTextVisitor visit, void *user);

// Shared objects for `tallow_save_code`. The paths last as long as the program.
typedef struct {
  const char *host;         // runs here, and packs the weights
  const char *const *paths; // for the option `builds`
  int64_t count;
} TallowBuilds;

// Runs `pipeline` on a copy of the program for each of those CPUs, and writes the code into
// `folder`, which must exist. The program itself stays as it was parsed.
bool tallow_program_write_builds(TallowProgram *program, const char *pipeline, const char *cpus,
                                 const char *triple, const char *folder, TallowBuilds *builds);

// The names of the public functions.
bool tallow_program_for_each_function(TallowProgram *program, TallowTextVisitor visit, void *user);

// Visits each `dense_resource` once. Its `data` is null if the IR only names it. The name and the
// data last as long as the program, so they can go to `tallow_module_load` after the pipeline.
typedef void (*TallowWeightVisitor)(const TallowWeight *weight, void *user);
bool tallow_program_for_each_weight(TallowProgram *program, TallowWeightVisitor visit, void *user);

// Gives a `dense_resource` its bytes, without a copy: they must outlive the program.
bool tallow_program_attach_weight(TallowProgram *program, const char *name, const void *data,
                                  size_t bytes);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
