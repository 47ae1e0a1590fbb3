// The contract between generated code and the runtime. Every field is eight bytes wide.
#ifndef TALLOW_ABI_H
#define TALLOW_ABI_H

#include <stdint.h>

#define TALLOW_ABI_VERSION 2
#define TALLOW_MAX_RANK 16
#define TALLOW_ALIGNMENT 64
#define TALLOW_DYNAMIC (-1)
// A kernel's argument buffer has a slot of this size for each argument, and then for the address of
// each output.
#define TALLOW_SLOT_BYTES 16
// The name of the last input of a function with random ops: an i64 scalar.
#define TALLOW_SEED_NAME "tallow.seed"
// A result whose name is this and then an input's position has the new value of that input.
#define TALLOW_UPDATE_PREFIX "tallow.update."
// Unless an interface says otherwise, a parameter whose name starts so is the state that the rest
// names, and the result of the same name updates it.
#define TALLOW_STATE_PREFIX "tallow.state."

// A bool is a byte, 0 or 1.
typedef enum {
  TALLOW_BOOL,
  TALLOW_I8,
  TALLOW_I16,
  TALLOW_I32,
  TALLOW_I64,
  TALLOW_F16,
  TALLOW_BF16,
  TALLOW_F32,
  TALLOW_F64,
  TALLOW_COMPLEX64,
  TALLOW_COMPLEX128,
  // An integer parameter or result with the attribute `tallow.unsigned`:
  TALLOW_U8,
  TALLOW_U16,
  TALLOW_U32,
  TALLOW_U64,
  // An i8 with the attribute `tallow.float8`:
  TALLOW_F8E4M3FN,
  TALLOW_F8E5M2,
  TALLOW_F8E4M3FNUZ,
  TALLOW_F8E5M2FNUZ,
  TALLOW_F8E8M0FNU,
} TallowDType;

// A dense row-major tensor. A scalar travels as a tensor of rank 0.
typedef struct {
  void *data;
  int64_t dtype; // a TallowDType
  int64_t rank;
  int64_t sizes[TALLOW_MAX_RANK];
} TallowTensor;

// The type of a parameter or a result.
typedef struct {
  const char *name; // the argument's `tallow.name` or the weight's name; else empty
  int64_t dtype;    // a TallowDType
  int64_t rank;
  const int64_t *sizes; // TALLOW_DYNAMIC where any size is allowed
  int64_t is_scalar;    // the IR has a number here, rather than a tensor of rank 0
  int64_t overwrites;   // for a result: an input whose memory it may be given; or else -1
} TallowPort;

// How a kernel stores one of its outputs.
typedef struct {
  int64_t dtype;     // a TallowDType
  int64_t is_wide;   // f16 or bf16 values are held as f32, unrounded
  int64_t minor_dim; // the dimension that lies innermost, or -1 for row-major order
  int64_t slot;      // of its address
  int64_t rank;
  int64_t sizes[TALLOW_MAX_RANK]; // a dynamic one is -1 less the position of the slot that has it
} TallowKernelOutput;

// A place in an entry point at which a kernel is launched.
typedef struct {
  const char *kernel; // launches of equal kernels share this name
  const char *source; // "file:line" with the file relative to its package, or empty
  int64_t output_count;
  const TallowKernelOutput *outputs;
} TallowLaunch;

// A part of a kernel's work: these counts, times the sizes in some slots of its argument buffer.
typedef struct {
  double flops; // in a contraction, as many as keep the f32 FMA units busy for as long
  double bytes; // that it reads or writes
  int64_t slot_count;
  int64_t slots[5];
} TallowWorkTerm;

// What a profiler is told of a launch.
typedef struct {
  const char *module; // such as "layers.3.mlp", or empty
  int64_t term_count;
  const TallowWorkTerm *terms;
} TallowLaunchNote;

// Generated functions return null, or the text of an error, which lives as long as the code does.

// Runs the tasks from `begin` up to `end`, with scratch memory that no other thread is using.
typedef const char *(*TallowKernel)(const void *arguments, int64_t begin, int64_t end,
                                    void *scratch);

// What the runtime lends to one call. Memory is aligned to TALLOW_ALIGNMENT, and null means that
// there is none left. Blocks that a failed call has not released are the runtime's to reclaim.
typedef struct TallowCall {
  void *arena;
  const TallowTensor *constants; // the results of `prepare`
  int64_t launch_position; // in the entry point's `launches`; generated code sets it before each
  // `cost` is a rough count of the cycles that one task takes.
  const char *(*launch)(struct TallowCall *call, TallowKernel kernel, const void *arguments,
                        int64_t tasks, int64_t cost, int64_t scratch_bytes);
  void *(*allocate)(struct TallowCall *call, int64_t bytes);
  void (*release)(struct TallowCall *call, void *block);
  // Gives the memory for a result, whose sizes the caller has written.
  void *(*allocate_result)(struct TallowCall *call, int64_t position, int64_t bytes);
} TallowCall;

// The TallowCall of code for a CPU is the start of this.
typedef struct {
  TallowCall base;
  uint64_t threads; // a hint for how finely to cut tasks: any value gives the same results
} TallowCpuCall;

// Counts a kernel's tasks from its argument buffer, and launches it.
typedef const char *(*TallowLauncher)(TallowCall *call, const void *arguments);

// An entry point: host code that the runtime calls, and that launches kernels.
typedef struct {
  const char *(*run)(TallowCall *call, const TallowTensor *inputs, TallowTensor *results);
  int64_t arena_bytes;
  int64_t input_count;
  const TallowPort *inputs;
  int64_t result_count;
  const TallowPort *results;
  int64_t launch_count; // 0 for `prepare`, whose launches are not listed
  const TallowLaunch *launches;
} TallowRoutine;

typedef struct {
  const char *name;
  // Runs once, and turns the weights into the module's table of constants: packed, folded or
  // copied. Its `run` is null when there is nothing to prepare. It is the same in all functions,
  // except in ABI version 1, where each has a table of its own.
  TallowRoutine prepare;
  TallowRoutine main;
} TallowFunction;

typedef struct {
  int64_t abi_version;
  int64_t function_count;
  const TallowFunction *functions;
} TallowLibrary;

// Generated code exports a TallowLibrary and two strings. One has the names of the CPU features
// that it uses, as LLVM spells them, separated by commas. The other is a hash of the functions'
// types and of the table of constants: builds can share their weights only if theirs are equal.
#define TALLOW_LIBRARY_SYMBOL "tallow_library"
#define TALLOW_FEATURES_SYMBOL "tallow_cpu_features"
#define TALLOW_FINGERPRINT_SYMBOL "tallow_fingerprint"
// It may also export, for each function, the address of a TallowLaunchNote for each of its
// launches.
#define TALLOW_NOTES_SYMBOL "tallow_launch_notes"
// And for each function, the address of an int64_t for each of its launches. One that is not 0 lets
// that launch run with the next, from a copy of so many bytes of its argument buffer.
#define TALLOW_DEFERRALS_SYMBOL "tallow_launch_deferrals"

#ifndef __cplusplus
_Static_assert(sizeof(TallowTensor) == sizeof(int64_t[3 + TALLOW_MAX_RANK]), "ABI changed");
_Static_assert(sizeof(TallowPort) == sizeof(int64_t[6]), "ABI changed");
_Static_assert(sizeof(TallowKernelOutput) == sizeof(int64_t[5 + TALLOW_MAX_RANK]), "ABI changed");
_Static_assert(sizeof(TallowLaunch) == sizeof(int64_t[4]), "ABI changed");
_Static_assert(sizeof(TallowCall) == sizeof(int64_t[7]), "ABI changed");
_Static_assert(sizeof(TallowFunction) == sizeof(int64_t[17]), "ABI changed");
#endif

#endif
