// Loads and calls compiled code. This library links neither MLIR nor PyTorch.
//
// Several threads may call one module at once. Calls of a function that has state take turns.
// A forked child may use the modules that it inherits, and open others. If the parent has used a
// GPU, the child's calls on that kind of GPU fail with TALLOW_DEVICE_ERROR.
#ifndef TALLOW_RUNTIME_H
#define TALLOW_RUNTIME_H

#include "tallow/abi.h"

#include <dlpack/dlpack.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct TallowModule TallowModule;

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
} TallowOpenOptions;

// Holds each file against its checksum. A module has native code, so it must still be trusted as a
// shared library is.
TallowStatus tallow_module_open(const char *folder, TallowModule **module);
TallowStatus tallow_module_open_with(const char *folder, const TallowOpenOptions *options,
                                     TallowModule **module);
void tallow_module_free(TallowModule *module);

// "cpu", "vulkan" or "cuda".
const char *tallow_module_target(const TallowModule *module);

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
  int64_t position; // of the launch, in its routine
  const TallowLaunch *launch;
  double seconds;
  const TallowView *outputs;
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
} TallowCallOptions;

// Opening, loading and saving a GPU module need no GPU. Its first call chooses one and uploads the
// weights, unless this has done so. The name of the device lasts as long as the module.
TallowStatus tallow_module_start(TallowModule *module, const TallowCallOptions *options,
                                 const char **device_name);

// DLPack's kDLBool, which its headers lack before version 0.8.
#define TALLOW_DL_BOOL 6

// Calls a function as its TallowSignature says. The inputs are on the CPU. They may have any
// strides, unless the program depends on the example's: then others are refused. An input that is
// written to must share no memory. `outputs` has room for `output_count` dense tensors, each
// released by its `deleter`. A CUDA module also takes inputs on its GPU, and then gives its outputs
// there, in the order of `options->stream`. Such inputs must have the strides that it was compiled
// for. A call that fails gives no outputs, and writes to no input. As in PyTorch, it may have
// updated some of the state.
TallowStatus tallow_module_invoke(TallowModule *module, int64_t function, const DLTensor *inputs,
                                  int64_t input_count, DLManagedTensor **outputs,
                                  const TallowCallOptions *options);

//===- Generated code, for front ends ---------------------------------------------------------===//

typedef struct {
  const char *name;
  TallowTensor tensor;
} TallowWeight;

// Loads a shared object and prepares its constants on up to `threads` threads. The module keeps
// no pointer to the weights, and the file may be deleted afterwards.
TallowStatus tallow_module_load(const char *path, const TallowWeight *weights, int64_t weight_count,
                                int threads, TallowModule **module);

// The module's functions, with the ports of their code.
const TallowLibrary *tallow_module_library(const TallowModule *module);

// Calls a function's `main` routine, with an entry in `inputs` and `results` for each port. The
// caller sets each result's `data` to null or, if the shape is static, to memory that overlaps no
// input. The call fills in the rest. An input that is state is ignored, and a result that does
// nothing but replace state may stay null.
TallowStatus tallow_module_call(TallowModule *module, int64_t function, const TallowTensor *inputs,
                                int64_t input_count, TallowTensor *results,
                                const TallowCallOptions *options);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
