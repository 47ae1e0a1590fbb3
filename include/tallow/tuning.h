// Times other configs of a program's kernels on this machine, and keeps those that are faster. This
// is part of the compiler's library.
#ifndef TALLOW_TUNING_H
#define TALLOW_TUNING_H

#include "tallow/compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define TALLOW_DEFAULT_TUNING_SECONDS 60

// A call to time. An input is named as its parameter is, or by its position, as in "0". A parameter
// that has none gets made-up values, and must have a static shape.
typedef struct {
  const char *function; // null for each public one
  const TallowWeight *inputs;
  int64_t input_count;
} TallowExample;

// Zeros are the defaults, and null stands for all of them. They grow as those of runtime.h do.
typedef struct {
  double seconds; // the budget
  const TallowWeight *weights;
  int64_t weight_count;
  const TallowExample *examples; // they count equally; by default each function has one
  int64_t example_count;
  const char *interfaces; // as in TallowLoadOptions, for state that is too large to pass in
  // As `tallow_program_choose_cpu` takes them. This machine must be able to run that CPU's code.
  const char *cpu, *triple;
  int64_t threads; // 0 for `tallow_default_threads`
  void (*progress)(void *user, int64_t milliseconds_spent, int64_t budget);
  void *user;
  const bool *stop; // is read after each call of `progress`; true makes the tuning fail
  // What `tallow_target_pipeline` gave; by default the CPU's. A GPU's kernels run on the device
  // that a module would choose, and `threads` then compile them.
  const char *pipeline;
  // If it is not null it gets a line for each of a GPU's kernels that has changed: the chip, the
  // kernel's class and its config, with tabs between them. The text lasts as long as the program.
  const char **changes;
  // On a GPU: also try configs that add in another order, and so change the last bits of results.
  bool reorders_sums;
} TallowTuningOptions;

typedef struct {
  int64_t tried;     // configs
  int64_t differing; // of those: their outputs were not the kernel's own, so they were dropped
  int64_t changed;   // kernels
  double speedup;    // of the examples' kernels, as it was measured last
} TallowTuningReport;

// `tallow_program_tune(program, options, report)` runs the target's pipeline up to its configured
// kernels, and improves those configs. By default no result changes by a bit. Afterwards the IR
// only names its weights, and that pipeline starts at code generation. `report` may be null.
bool tallow_program_tune_sized(TallowProgram *program, const TallowTuningOptions *options,
                               TallowTuningReport *report, size_t options_bytes);
#define tallow_program_tune(...) tallow_program_tune_sized(__VA_ARGS__, sizeof(TallowTuningOptions))

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
