// What the parts of the tuner share.
//
// The module is compiled once, as it is, and its examples run as a whole, so that each kernel meets
// real data and the caches as its neighbours leave them. A variant is one kernel that has been
// compiled alone, with another config. The runtime launches it in the place of the module's own, so
// one call times a variant of every kernel.
#ifndef TALLOW_TUNING_TUNER_H
#define TALLOW_TUNING_TUNER_H

#include "CAPI/Program.h"
#include "Dialect/Tallow/Config.h"
#include "Target/Host/Host.h"
#include "Transforms/Configure/Moves.h"

#include "tallow/tuning.h"

typedef struct {
  int kernel; // among the tuner's
  Config config;
  TallowLauncher launcher; // null for the module's own code
  int move;                // that led here
  bool is_checked;         // its outputs are known to be close to the kernel's own
  // On a GPU each has its own code.
  TallowModule *module;
  void *library;
} Variant;
typedef LIST(Variant *) Variants;

// A variant of each kernel, by its position. Null stands for the module's own code.
typedef Variant **Choice;

// An example, ready to be called.
typedef struct {
  int64_t function;
  const TallowRoutine *entry_point;
  TallowTensor *inputs, *results;
  int *kernels; // for each launch: among the tuner's, or -1
  TallowLauncher *launchers;
  TallowModule **variants;
  bool *downloads;
  double seconds;   // of the module's own kernels
  uint64_t *hashes; // of their outputs, in the order in which they run
  int64_t run_count;
  TallowTensor **first_outputs; // by kernel, if sums may be reordered
} Trial;

typedef struct {
  Builder *b;
  TallowProgram *program;
  TallowTuningOptions options;
  Cpu cpu; // on a GPU, the host's
  MoveRules rules;
  const MoveTable *moves;
  Ops kernels; // that can be tuned
  double start;
  TallowTuningReport report;
  const char *changes;

  LIST(Trial) trials;
  int repeats;           // of each trial, in one sample
  double sample_seconds; // about how long that takes

  // These outlive a failure, and are released at the end.
  const char *folder;
  MlirOperation copy; // that is being compiled
  TallowModule *module;
  LIST(void *) libraries;
  Variants variants; // of a GPU's kernels
} Tuner;

//===- Tune.c ---------------------------------------------------------------------------------===//

double clock_seconds(void);
// What is left of the budget. It reports progress, and fails if the caller wants to stop.
double seconds_left(Tuner *t);

//===- Variants.c -----------------------------------------------------------------------------===//

#define LAUNCHERS_SYMBOL "tallow_launchers"

void load_module(Tuner *t);
// Gives each its launcher. On a CPU none gets one if any cannot be compiled.
void compile_variants(Tuner *t, Variants variants);
// The table in a shared object, or null.
const TallowLauncher *open_launchers(const char *path, void **library);
void drop_copy(Tuner *t);
// Of the variants that are not in `kept`, which may be null.
void release_variants(Tuner *t, Choice kept);
void release_code(Tuner *t);

//===- GpuVariants.c --------------------------------------------------------------------------===//

void compile_gpu_variants(Tuner *t, Variants variants);

//===- Closeness.c ----------------------------------------------------------------------------===//

bool is_close(const TallowTensor *actual, const TallowTensor *expected);

//===- Examples.c -----------------------------------------------------------------------------===//

// Makes the trials. Made-up integers are all `integer`.
void bind_examples(Tuner *t, int integer);
int64_t bytes_of(const TallowTensor *tensor);

//===- Trials.c -------------------------------------------------------------------------------===//

// Binds the examples, and takes the times and the outputs that variants are held against.
void begin_trials(Tuner *t);
// One sample: a time for each kernel, and then one for all the others. The module's own code takes
// about 1 in all.
double *time_choice(Tuner *t, Choice choice);
// The first kernel whose variant gives other bits than the module's own code, or else -1. If sums
// may be reordered, its outputs only have to be close.
int find_difference(Tuner *t, Choice choice);
void end_trials(Tuner *t);

//===- Duels.c --------------------------------------------------------------------------------===//

enum { DUEL_PAIRS = 8 };

// For each kernel, and then for all together: the challenger's time over the holder's if that is
// less beyond doubt, and else 1. The duel is lost if the budget ends within `reserve` seconds.
double *duel(Tuner *t, Choice holder, Choice challenger, int pairs, double reserve);
double median(double *values, int count); // it sorts them

//===- Search.c -------------------------------------------------------------------------------===//

Choice search(Tuner *t);

#endif
