// Loads and calls compiled code. This library links neither MLIR nor PyTorch.
//
// A module owns code and constants, and a context owns state. Several threads may call one module
// at once. Calls that use the state of one context take turns.
// A forked child may use the modules that it inherits, and open others. If the parent has used a
// GPU, the child's calls on that kind of GPU fail with TALLOW_DEVICE_ERROR.
#ifndef TALLOW_RUNTIME_H
#define TALLOW_RUNTIME_H

#include "tallow/abi.h"

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct TallowModule TallowModule;
typedef struct TallowContext TallowContext;

typedef enum {
  TALLOW_OK,
  TALLOW_INVALID_ARGUMENT, // an input or a weight does not match the signature
  TALLOW_INVALID_MODULE,   // a module or a checkpoint is damaged, or is not for this runtime or CPU
  TALLOW_OUT_OF_MEMORY,
  TALLOW_PROGRAM_ERROR, // a check in the program failed, such as an index out of range
  TALLOW_FILE_ERROR,    // a file could not be read or written
  TALLOW_STOPPED,       // by a call's observer, or a save's `stop`
  TALLOW_DEVICE_ERROR, // a GPU or its driver is missing, lacks a feature, has a limit or has failed
} TallowStatus;

// Why the calling thread's latest failed call failed.
const char *tallow_last_error(void);

// OMP_NUM_THREADS if that is set. Otherwise one for each CPU that the calling thread may run on,
// but no more than the quota of the process's control groups.
int tallow_default_threads(void);

//===- Saved modules --------------------------------------------------------------------------===//

// Zeros are the defaults, and null stands for all of them.
typedef struct {
  // Opening then reads none of the weights, and does not notice a changed byte among them.
  bool skip_weights_checksum;
  // The build to run, one of `tallow_module_cpus`. By default it is the best that this CPU can run.
  const char *cpu;
} TallowOpenOptions;

// Holds each file against its checksum. A module has native code, so it must still be trusted as a
// shared library is.
TallowStatus tallow_module_open(const char *folder, TallowModule **module);
TallowStatus tallow_module_open_with(const char *folder, const TallowOpenOptions *options,
                                     TallowModule **module);

// The module goes once its contexts have been freed too.
void tallow_module_free(TallowModule *module);

// "cpu", "vulkan" or "cuda".
const char *tallow_module_target(const TallowModule *module);

// The build that runs here, such as "avx2", and all that the module holds, separated by commas.
const char *tallow_module_cpu(const TallowModule *module);
const char *tallow_module_cpus(const TallowModule *module);

// Gives the position of the function with this name or, for null, of the only one.
TallowStatus tallow_module_find(const TallowModule *module, const char *name, int64_t *function);

// A function as the model's user knows it: without its state and its seed, and with nested
// arguments and outputs flattened.
typedef struct {
  const char *name;
  int64_t input_count;
  const TallowPort *inputs;
  const bool *is_written; // for each input
  int64_t output_count;
  const TallowPort *outputs;
} TallowSignature;

// Null if there is no function at that position.
const TallowSignature *tallow_module_signature(const TallowModule *module, int64_t function);

// A tensor whose elements lie `strides` elements apart.
typedef struct {
  TallowTensor tensor;
  int64_t strides[TALLOW_MAX_RANK];
} TallowView;

// A kernel has run. Its outputs are as it stored them, and last until the observer returns.
typedef struct {
  int64_t position; // of the launch, in its entry point
  const TallowLaunch *launch;
  double seconds; // on a GPU, by its own clock
  const TallowView *outputs;
  int64_t tasks;         // that threads could share; on a GPU, workgroups
  bool is_serial;        // it has one task, or too little work to share
  const void *arguments; // the kernel's argument buffer
} TallowEvent;

// Zeros are the defaults, and null stands for all of them.
typedef struct {
  int threads; // 0 for `tallow_default_threads`
  // For `tallow_module_call`: gives the memory of a result whose `data` was null. Without it, that
  // memory comes from `aligned_alloc`, and the caller frees it after a call that succeeded.
  void *(*allocate_result)(void *user, int64_t position, const TallowTensor *result);
  void *user;
  // Is called after each kernel, on the calling thread. False stops the call.
  bool (*observe)(void *user, const TallowEvent *event);
  int64_t seed; // for `tallow_module_invoke`: random ops give the same numbers for the same seed
  // For CUDA modules. With `on_device`, the `data` of inputs and results is in the GPU's memory,
  // except for scalars. The call may then return before `stream` has done its work.
  bool on_device;
  int device_index; // the module stays on the GPU of its first call
  void *stream;
  // For a tuner: what to run in the place of each of the entry point's launches, or null.
  const TallowLauncher *launchers;
  // On a GPU that needs `observe`, and for each launcher the started module that has its kernels.
  TallowModule *const *variants;
  // On a GPU: for each launch, whether `observe` gets the data of its outputs. By default all do.
  const bool *downloads;
} TallowCallOptions;

// Opening, loading and saving a GPU module need no GPU. Its first call chooses one and uploads the
// weights, unless this has done so. The name of the device lasts as long as the module.
TallowStatus tallow_module_start(TallowModule *module, const TallowCallOptions *options,
                                 const char **device_name);

// DLPack's kDLBool, which its headers lack before version 0.8.
#define TALLOW_DL_BOOL 6
// Its codes for the 8-bit floats, which they lack before version 1.1.
#define TALLOW_DL_F8E4M3FN 10
#define TALLOW_DL_F8E4M3FNUZ 11
#define TALLOW_DL_F8E5M2 12
#define TALLOW_DL_F8E5M2FNUZ 13
#define TALLOW_DL_F8E8M0FNU 14

// Calls a function as its TallowSignature says. The inputs are on the CPU. They may have any
// strides, unless the program depends on the example's: then others are refused. An input that is
// written to must share no memory. `outputs` has room for `output_count` dense tensors, each
// released by its `deleter`. A CUDA module also takes inputs on its GPU, and then gives its outputs
// there, in the order of `options->stream`. Such inputs must have the strides that it was compiled
// for. A call that fails gives no outputs, and writes to no input. As in PyTorch, it may have
// updated some of the state, which is that of the module's default context.
TallowStatus tallow_module_invoke(TallowModule *module, int64_t function, const DLTensor *inputs,
                                  int64_t input_count, DLManagedTensor **outputs,
                                  const TallowCallOptions *options);

//===- Contexts -------------------------------------------------------------------------------===//

// The names and types of the tensors that each context holds. All functions share them.
const TallowPort *tallow_module_state(const TallowModule *module, int64_t *count);

// The default context, which is freed with the module.
TallowContext *tallow_module_context(TallowModule *module);

// A new context has the state that the module was saved with, as has one that is reset. Zeros take
// no memory until they are written to. A clone starts with the current state of its original.
TallowStatus tallow_context_create(TallowModule *module, TallowContext **context);
TallowStatus tallow_context_clone(TallowContext *original, TallowContext **context);
TallowStatus tallow_context_reset(TallowContext *context);
void tallow_context_free(TallowContext *context);

// These copy one tensor of the state to or from the CPU's memory, which may have any strides. They
// wait for a call that is using the context, so its observer must not call them.
TallowStatus tallow_context_read(TallowContext *context, const char *name, const DLTensor *to);
TallowStatus tallow_context_write(TallowContext *context, const char *name, const DLTensor *from);

// `tallow_context_invoke(context, function, inputs, input_count, outputs, options)` is
// `tallow_module_invoke` with the state of this context.
TallowStatus tallow_context_invoke_sized(TallowContext *context, int64_t function,
                                         const DLTensor *inputs, int64_t input_count,
                                         DLManagedTensor **outputs,
                                         const TallowCallOptions *options, size_t options_bytes);
#define tallow_context_invoke(...)                                                                 \
  tallow_context_invoke_sized(__VA_ARGS__, sizeof(TallowCallOptions))

// The same for DLPack's versioned tensors, which tallow/dlpack.h defines. The inputs stay the
// caller's. One is refused if its major version is not 1, or if it is read-only and is written to.
struct DLManagedTensorVersioned;
TallowStatus tallow_context_invoke_versioned_sized(TallowContext *context, int64_t function,
                                                   struct DLManagedTensorVersioned *const *inputs,
                                                   int64_t input_count,
                                                   struct DLManagedTensorVersioned **outputs,
                                                   const TallowCallOptions *options,
                                                   size_t options_bytes);
#define tallow_context_invoke_versioned(...)                                                       \
  tallow_context_invoke_versioned_sized(__VA_ARGS__, sizeof(TallowCallOptions))

//===- Generated code, for front ends ---------------------------------------------------------===//

typedef struct {
  const char *name;
  TallowTensor tensor;
} TallowWeight;

// Loads a shared object and prepares its constants on up to `threads` threads. The module keeps
// no pointer to the weights, and the file may be deleted afterwards.
TallowStatus tallow_module_load(const char *path, const TallowWeight *weights, int64_t weight_count,
                                int threads, TallowModule **module);

// Zeros are the defaults, and null stands for all of them.
typedef struct {
  int threads; // 0 for `tallow_default_threads`
  // A manifest's "interfaces" as JSON, which docs/deploying.md describes, and the first value of
  // each tensor of state, by name. One whose `data` is null is all zeros, as all are by default.
  const char *interfaces;
  const TallowWeight *state;
  int64_t state_count;
} TallowLoadOptions;

// `tallow_module_load_with(path, weights, weight_count, options, module)` also gives the module its
// interfaces and its state, as if it had been saved with them and opened.
TallowStatus tallow_module_load_sized(const char *path, const TallowWeight *weights,
                                      int64_t weight_count, const TallowLoadOptions *options,
                                      TallowModule **module, size_t options_bytes);
#define tallow_module_load_with(...)                                                               \
  tallow_module_load_sized(__VA_ARGS__, sizeof(TallowLoadOptions))

// `tallow_module_share(origin, options, module)` gives a module with the same code and constants,
// which are not copied, and with the interfaces and the state in `options`. Either may be freed
// first.
TallowStatus tallow_module_share_sized(TallowModule *origin, const TallowLoadOptions *options,
                                       TallowModule **module, size_t options_bytes);
#define tallow_module_share(...) tallow_module_share_sized(__VA_ARGS__, sizeof(TallowLoadOptions))

// The module's functions, with the parameters and results of their code.
const TallowLibrary *tallow_module_library(const TallowModule *module);

// Calls a function's `main` entry point, with a tensor for each of its parameters and results. The
// caller sets each result's `data` to null or, if the shape is static, to memory that overlaps no
// input. The call fills in the rest. An input that is state is ignored, and a result that does
// nothing but replace state may stay null.
TallowStatus tallow_module_call(TallowModule *module, int64_t function, const TallowTensor *inputs,
                                int64_t input_count, TallowTensor *results,
                                const TallowCallOptions *options);

// `tallow_context_call(context, function, inputs, input_count, results, options)` is the same with
// the state of this context.
TallowStatus tallow_context_call_sized(TallowContext *context, int64_t function,
                                       const TallowTensor *inputs, int64_t input_count,
                                       TallowTensor *results, const TallowCallOptions *options,
                                       size_t options_bytes);
#define tallow_context_call(...) tallow_context_call_sized(__VA_ARGS__, sizeof(TallowCallOptions))

//===- Options that grow ----------------------------------------------------------------------===//

// A struct of options grows only at its end, by fields of eight bytes. Each call goes through a
// macro that adds the size of the struct as the caller knows it, so programs and libraries of
// different ages work together. Fields that the caller lacks are zero. Fields that the library
// lacks must be zero, or the call fails with TALLOW_INVALID_ARGUMENT.
//
// Bindings for other languages call the `_sized` functions. A function that is reached without its
// macro, as through `dlsym`, reads none of the options `cpu` and `builds`, nor any later ones.
TallowStatus tallow_module_open_sized(const char *folder, const TallowOpenOptions *options,
                                      TallowModule **module, size_t options_bytes);
TallowStatus tallow_module_start_sized(TallowModule *module, const TallowCallOptions *options,
                                       const char **device_name, size_t options_bytes);
#define tallow_module_open_with(...)                                                               \
  tallow_module_open_sized(__VA_ARGS__, sizeof(TallowOpenOptions))
#define tallow_module_start(...) tallow_module_start_sized(__VA_ARGS__, sizeof(TallowCallOptions))
#define tallow_module_invoke(module, ...)                                                          \
  tallow_context_invoke(tallow_module_context(module), __VA_ARGS__)
#define tallow_module_call(module, ...)                                                            \
  tallow_context_call(tallow_module_context(module), __VA_ARGS__)

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
