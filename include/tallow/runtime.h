// Loads and calls compiled code. This library links neither MLIR nor PyTorch.
#ifndef TALLOW_RUNTIME_H
#define TALLOW_RUNTIME_H

#include "tallow/abi.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef struct TallowModule TallowModule;

typedef enum {
  TALLOW_OK,
  TALLOW_INVALID_ARGUMENT, // an input or a weight does not match the signature
  TALLOW_INVALID_MODULE,
  TALLOW_OUT_OF_MEMORY,
  TALLOW_PROGRAM_ERROR, // a check in the program failed, such as an index out of range
} TallowStatus;

// Why the calling thread's latest failed call failed.
const char *tallow_last_error(void);

typedef struct {
  const char *name;
  TallowTensor tensor;
} TallowWeight;

// Loads a shared object and prepares its constants on up to `threads` threads. The module keeps
// no pointer to the weights, and the file may be deleted afterwards.
TallowStatus tallow_module_load(const char *path, const TallowWeight *weights, int64_t weight_count,
                                int threads, TallowModule **module);
void tallow_module_free(TallowModule *module);

// The module's functions and their signatures.
const TallowLibrary *tallow_module_library(const TallowModule *module);

typedef struct {
  int threads; // 0 for one on each core
  // Gives the memory of a result whose `data` was null. Without it, that memory comes from
  // `aligned_alloc`, and the caller frees it after a call that succeeded.
  void *(*allocate_result)(void *user, int64_t position, const TallowTensor *result);
  void *user;
} TallowCallOptions;

// Calls the function at that position in the library. Several threads may call at once.
// `results` has an entry for each result. The caller sets each `data` to null or, if the shape is
// static, to memory that overlaps no input. The call fills in the rest. `options` may be null.
TallowStatus tallow_module_call(TallowModule *module, int64_t function, const TallowTensor *inputs,
                                int64_t input_count, TallowTensor *results,
                                const TallowCallOptions *options);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
