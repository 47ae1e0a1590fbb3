// The table of functions through which a module reaches its kind of GPU.
//
// A GPU module's entry points run on the host, where a command recorder collects what they ask for
// into batches. So a driver has only to load kernels, give out memory, and run a batch.
#ifndef TALLOW_RUNTIME_GPU_DRIVER_H
#define TALLOW_RUNTIME_GPU_DRIVER_H

#include "base/system.h"

#include "tallow/gpu_abi.h"
#include "tallow/runtime.h"

typedef uint64_t Address; // in a GPU's memory; never 0

typedef enum { LAUNCH, COPY, UPLOAD, DOWNLOAD } CommandKind;

// No command is empty, and the fields that its kind has no use for are 0.
typedef struct {
  int64_t kind;           // a CommandKind
  int64_t kernel, groups; // of a LAUNCH: its position in the library, and its workgroups
  Address to, from;
  void *host; // a launch's argument buffer, the source of an UPLOAD, or the target of a DOWNLOAD
  int64_t bytes;
} Command;

// Each command sees the effects of those before it. Calls with the same sizes give the same
// commands, so a driver may replay what it recorded for an earlier batch.
typedef struct {
  const Command *commands;
  int64_t count;
  bool must_wait; // for all of the queue's work: if there is a DOWNLOAD, or no command at all
} Batch;

typedef Mapping Binary; // a copy of a file of SPIR-V or PTX, with a zero after its last byte

typedef struct {
  const TallowGpuLibrary *library;
  Binary *binaries;
} GpuCode;

typedef struct {
  const char *name;      // it lasts as long as the device
  int64_t largest_block; // that `allocate` can grant
} GpuInfo;

// Each driver defines these two in its own way.
typedef void GpuDevice; // a module's kernels and memory on one GPU, which threads share
typedef void Queue;     // what one call at a time needs in order to run batches

// A function that fails reports why, and leaves nothing to clean up.
typedef struct {
  const char *name;        // as `target` spells it
  const char *code_suffix; // of the files of a saved module's kernels
  bool takes_own_tensors;  // it honours `TallowCallOptions.on_device`
  // Runs at a module's first call, and says what is missing: a library, a GPU or a feature.
  TallowStatus (*open)(const GpuCode *code, const TallowCallOptions *options, GpuDevice **device,
                       GpuInfo *info);
  void (*close)(GpuDevice *device); // after its queues and its memory
  // Blocks are not empty, and are aligned to TALLOW_ALIGNMENT. They are few, and are kept for long.
  TallowStatus (*allocate)(GpuDevice *device, int64_t bytes, Address *block);
  void (*release)(GpuDevice *device, Address block); // only after a wait for its users
  TallowStatus (*new_queue)(GpuDevice *device, Queue **queue);
  void (*free_queue)(Queue *queue); // which waits for its work
  // Runs a batch after the queue's earlier ones, and is done with the host's memory on return.
  TallowStatus (*submit)(Queue *queue, const Batch *batch, const TallowCallOptions *options);
  // Runs one launch on an idle queue, waits, and gives its time by the device's clock. The kernel
  // is that of `owner`, which may be another module on the same GPU.
  TallowStatus (*time_launch)(Queue *queue, GpuDevice *owner, const Command *launch,
                              const TallowCallOptions *options, double *seconds);
  // Whether the latest batch went into a graph of the caller's, which may run it again at any time.
  // It is null if the driver has no such graphs.
  bool (*was_captured)(const Queue *queue);
} GpuDriver;

extern const GpuDriver vulkan_driver, cuda_driver;

#endif
