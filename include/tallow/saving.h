// Reads safetensors checkpoints, and writes the folders that `tallow_module_open` reads. This is
// part of the runtime library.
#ifndef TALLOW_SAVING_H
#define TALLOW_SAVING_H

#include "tallow/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

// Tensors that are mapped into memory, read-only. Opening reads none of their data.
typedef struct TallowCheckpoint TallowCheckpoint;

// `path` is a safetensors file, the JSON index of several, or a folder that holds either.
TallowStatus tallow_checkpoint_open(const char *path, TallowCheckpoint **checkpoint);
void tallow_checkpoint_free(TallowCheckpoint *checkpoint);

// Sorted by name. A tensor whose dtype or rank Tallow lacks has the dtype -1.
const TallowWeight *tallow_checkpoint_weights(const TallowCheckpoint *checkpoint, int64_t *count);

// Takes what has been read out of this process's memory. It comes back when it is next used.
void tallow_checkpoint_release_pages(const TallowCheckpoint *checkpoint);

// Cross-compiled code: a build for a CPU that this one need not be. tallow/compiler.h writes it.
typedef struct {
  const char *path;
  const char *architecture;
  const char *cpu_features; // separated by commas
} TallowForeignCode;

// Zeros are the defaults, and null stands for all of them.
typedef struct {
  // As in TallowLoadOptions. By default they are the module's own, with the context's state.
  const char *interfaces;
  const TallowWeight *state;
  int64_t state_count;
  // Where the weights lie, if that is a checkpoint. Its pages are released as they are used.
  const TallowCheckpoint *checkpoint;
  int threads; // 0 for `tallow_default_threads`
  void (*progress)(void *user, int64_t bytes_written, int64_t bytes);
  void *user;
  const TallowForeignCode *foreign_code; // is saved in place of the code that runs here
  // Is read after each call of `progress`. True ends the save with TALLOW_STOPPED.
  const bool *stop;
  // Shared objects of one program, each for another kind of CPU, to save over one copy of the
  // weights. A null path stands for the module's own builds, which are also the default.
  const char *const *builds;
  int64_t build_count;
} TallowSaveOptions;

// `folder` is new, is empty or holds a module, which stays whole until the new one is. Other files
// in it are left alone. The state is that of the default context.
TallowStatus tallow_module_save(TallowModule *module, const char *folder,
                                const TallowSaveOptions *options);

// `tallow_context_save(context, folder, options)` saves the module with the state of this context.
TallowStatus tallow_context_save_sized(TallowContext *context, const char *folder,
                                       const TallowSaveOptions *options, size_t options_bytes);
#define tallow_context_save(...) tallow_context_save_sized(__VA_ARGS__, sizeof(TallowSaveOptions))

// Saves what `tallow_module_load` would load. Each constant is computed straight into the file, so
// they are never all in memory.
TallowStatus tallow_save_code(const char *path, const TallowWeight *weights, int64_t weight_count,
                              const char *folder, const TallowSaveOptions *options);

// The "interfaces" of the manifest that the module came with, or "{}".
const char *tallow_module_interfaces(const TallowModule *module);

// These options grow as those of tallow/runtime.h do.
TallowStatus tallow_save_code_sized(const char *path, const TallowWeight *weights,
                                    int64_t weight_count, const char *folder,
                                    const TallowSaveOptions *options, size_t options_bytes);
#define tallow_save_code(...) tallow_save_code_sized(__VA_ARGS__, sizeof(TallowSaveOptions))
#define tallow_module_save(module, ...)                                                            \
  tallow_context_save(tallow_module_context(module), __VA_ARGS__)

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
