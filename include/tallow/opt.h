// Puts Tallow's dialect and passes into another MLIR tool, and adds passes that are written in C.
//
// This header, unlike the others, needs MLIR's. examples/opt is a whole tool.
#ifndef TALLOW_OPT_H
#define TALLOW_OPT_H

#include "tallow/compiler.h"

#include <mlir-c/IR.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

// Runs mlir-opt's command line on the dialects in `registry`, which `tallow_register` fills, and on
// every pass that has been registered. A null registry stands for one that has been filled so.
// Returns the exit status. A process may do this once.
int tallow_opt_main(int argc, char **argv, MlirDialectRegistry registry);

//===- Passes ---------------------------------------------------------------------------------===//

#define TALLOW_MAX_PASS_OPTIONS 8

// As in `--my-pass=name=value`. A null `default_value` is the empty text.
typedef struct {
  const char *name, *summary, *default_value;
} TallowPassOption;

// A pass may create ops of the torch dialect, and of the upstream ones that Tallow lowers through.
typedef struct {
  const char *name, *summary;
  // `root` is the op that the pass was scheduled on, and `options` has the value of each option, in
  // order. It returns false after reporting an error, as with `mlirEmitError`. Several threads may
  // run it at once, on different ops.
  bool (*run)(MlirOperation root, const char *const *options, void *user);
  void *user;
  bool needs_module; // else it runs on any op that is isolated from above, such as a function
  TallowPassOption options[TALLOW_MAX_PASS_OPTIONS]; // the unused ones, at the end, are zero
} TallowPass;

// Makes a pass known by its name: to `tallow_opt_main`, to `tallow_program_run` and to MLIR's own
// pass managers. `pass` must last as long as the process. MLIR's table of passes has no lock, so no
// other thread may be using MLIR. False if the name is taken, or if it or `run` is missing.
bool tallow_register_pass(const TallowPass *pass);

// Visits each of Tallow's own passes. Its `run` is null: a pass is run by its name.
void tallow_for_each_pass(void (*visit)(const TallowPass *pass, void *user), void *user);

// A named list of passes. "{}" after a step's name stands for the pipeline's options.
typedef struct {
  const char *name, *summary;
  const char *const *steps;    // ending in null
  const char *ignored_options; // separated by spaces; or null
} TallowPipeline;

// Visits each of Tallow's own pipelines.
void tallow_for_each_pipeline(void (*visit)(const TallowPipeline *pipeline, void *user),
                              void *user);

//===- Torch types ----------------------------------------------------------------------------===//

// What a `!torch.vtensor` says about its tensor.
typedef struct {
  int64_t rank;           // -1 if it is unknown
  const int64_t *sizes;   // `mlirShapedTypeGetDynamicSize()` where one is unknown
  MlirType element;       // such as f32 or si64; null if it is unknown
  MlirAttribute encoding; // of a sparse tensor; else null
} TallowTensorType;

// False if `type` is no `!torch.vtensor`. The sizes last as long as the type's context.
bool tallow_tensor_type_read(MlirType type, TallowTensorType *parts);

// Null if a size is negative, or if the element is none of PyTorch's dtypes. The context must have
// loaded the torch dialect, as it has while a TallowPass runs.
MlirType tallow_tensor_type_get(MlirContext context, const TallowTensorType *parts);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
