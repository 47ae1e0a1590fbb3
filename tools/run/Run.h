// What the files of tallow-run share.
#ifndef TALLOW_TOOLS_RUN_RUN_H
#define TALLOW_TOOLS_RUN_RUN_H

#include "base/system.h"
#include "base/tensor.h"
#include "module/interface.h"
#include "tallow/profile.h"

#include <complex.h>

enum { EXIT_USAGE = 2 };

// Prints a message and exits. A tool leaves its memory to the system.
_Noreturn void die(const char *format, ...) __attribute__((format(printf, 1, 2)));
void require(TallowStatus status); // dies with `tallow_last_error`
void *must_allocate(int64_t count, size_t item_bytes);

//===- Options.c ------------------------------------------------------------------------------===//

typedef struct {
  const char **at;
  int count;
} Texts;

typedef enum { FIND_NOTHING, FIND_NAN, FIND_NONFINITE } Search;

typedef struct {
  const char *name, *target; // null for the module's own
  int threads;
} DeviceName;

// The calls of one function. Each `--function` after the first begins a step.
typedef struct {
  const char *function, *stop_after;
  Texts input, output, expected_output;
  int64_t calls;
} Step;

typedef struct {
  DeviceName device;
  const char *module, *cpu, *save;
  Step *steps;
  int step_count;
  Texts state, final_state;
  int64_t threads, seed;
  double atol, rtol; // negative for the dtype's default
  double benchmark;  // in seconds, or 0 for none
  bool list_functions, list_state, list_cpus, list_kernels;
  bool time_kernels, example_layouts, skip_weights_checksum;
  Search find_nonfinite;
} Options;

Options read_options(int argc, char **argv);

//===- Npy.c ----------------------------------------------------------------------------------===//

// Gives a tensor with the file's strides in this machine's byte order, whose `data` the caller
// frees. 16-bit integers count as the bits of bf16 values if that is the `wanted` dtype.
TallowStatus read_npy(const char *path, int64_t wanted, TallowView *view);
TallowStatus write_npy(const char *path, const TallowTensor *tensor);

//===- Inputs.c -------------------------------------------------------------------------------===//

const char *without_at(const char *text);
TallowTensor dense_copy(const TallowView *view);
// `text` is a number, or else the name of a file. The caller frees the `data` of each of these.
TallowTensor read_tensor(const char *text, int64_t dtype);
// Checks the argument at this position, and gives it the layout that the program needs.
TallowView read_input(const Options *options, const Interface *interface, const char *text,
                      int64_t position);

//===- State.c --------------------------------------------------------------------------------===//

void list_state(const TallowModule *module);
// Each text is "NAME=@FILE". For writing it may be a bare name, whose tensor is printed.
void check_states(const TallowModule *module, Texts texts);
void read_states(TallowModule *module, Texts texts);
void write_states(TallowModule *module, Texts texts);

//===- Values.c -------------------------------------------------------------------------------===//

// `long double` holds every int64 too.
typedef long double complex Number;
Number element_at(const TallowTensor *tensor, int64_t position);
// False if the dtype cannot hold the number. Floats round to nearest even.
bool set_element(const TallowTensor *tensor, int64_t position, long double value);
bool is_inexact(int64_t dtype);

// "[i, j]" for a position in a dense tensor, and the element there.
TypeText index_text(const TallowTensor *tensor, int64_t position);
TypeText element_text(const TallowTensor *tensor, int64_t position);

void print_elements(const TallowTensor *tensor); // after its type
// Prints the verdict.
bool compare_tensors(int64_t output, const TallowTensor *actual, const TallowTensor *expected,
                     const Options *options);

//===- Kernels.c ------------------------------------------------------------------------------===//

// Watches the kernels of a function, as the options ask.
typedef struct {
  const TallowRoutine *entry_point;
  Search search;
  int64_t stop_position; // or -1
  bool may_stop;
  // What the kernel that stopped the call gave: dense, and in the dtypes that the program has.
  TallowTensor *outputs;
  int64_t output_count;
  bool has_found;
  TallowLaunchProfile *profiles;
} Watcher;

void list_kernels(const TallowModule *module, int64_t function);
void print_launch(const Watcher *watcher, int64_t position);
// A kernel's own name stands for its first launch.
int64_t find_launch(const TallowRoutine *entry_point, const char *name);
Watcher new_watcher(const TallowModule *module, int64_t function, Search search,
                    const char *stop_after);
bool watch_kernel(void *watcher, const TallowEvent *event);
// The position of the first element that the search is for, or -1.
int64_t find_element(const TallowTensor *tensor, Search search);

//===- Times.c --------------------------------------------------------------------------------===//

void print_kernel_times(const Watcher *watcher, int64_t calls);

#endif
