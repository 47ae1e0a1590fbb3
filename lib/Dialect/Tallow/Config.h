// A kernel's config: its kind, which picks an emitter, and the sizes that the emitter works with.
// In the IR it is the dictionary `tallow.config`, with a key for each field that is not zero.
// docs/kernels.md says what each key means for each kind.
#ifndef TALLOW_DIALECT_TALLOW_CONFIG_H
#define TALLOW_DIALECT_TALLOW_CONFIG_H

#include "Support/Inspect.h"

typedef enum {
  NO_KERNEL,
  ELEMENTWISE_KERNEL,
  PACK_KERNEL,
  REDUCTION_KERNEL,
  ROWS_KERNEL, // a row reduction and its broadcast, such as a softmax or a norm
  CONTRACTION_KERNEL,
  WINOGRAD_KERNEL,
  DEPTHWISE_KERNEL,
  SPARSE_KERNEL,
  ATTENTION_KERNEL,
  GEMV_KERNEL,             // on a GPU, a contraction with few rows
  DECODE_ATTENTION_KERNEL, // on a GPU, attention with few rows, split over its keys
  LOOPS_KERNEL,            // an scf loop nest that updates tensors in place
  KERNEL_KINDS,
} KernelKind;

extern const char *const kernel_kinds[]; // their names

typedef enum {
  // A GPU's, the best last.
  FMA = 1,
  MMA_SYNC,
  WGMMA,
  // A CPU's, for integers: see Target/Description/Dots.c.
  PORTABLE,
  VPMADDWD,
  VPMADDUBSW,
  VPDPBUSD,
  SDOT,
  USDOT,
} MatmulInstruction;
enum { FLAT = 1, BY_LINES };
enum { ADJACENT = 1, INTERLEAVED };
enum { PREFERRED = 1, UNUSED };
enum { RECOMPUTED = 1, SHARED_MEMORY };

// What one CPU microkernel, GPU thread or warp accumulates in registers, and over how much of K.
typedef struct {
  int mr, nr, kc;
} RegisterTile;

typedef struct {
  int kind;                 // a KernelKind
  int instruction;          // a MatmulInstruction
  int cooperative_matrices; // whether they are PREFERRED to it, on a device with them, or UNUSED
  RegisterTile tile;
  RegisterTile pv_tile; // of attention's second matmul, on a CPU
  int mc, nc;           // the block of M and N that a CPU keeps in its cache, or a workgroup owns
  int m_tiling; // whether a CPU's tiles of pixels are FLAT, and so cross lines, or go BY_LINES
  int prefetch; // how many bytes ahead a CPU microkernel fetches each of its panels
  int gemv_nr, gemv_prefetch; // take the place of those when a dynamic M is 1
  // On a GPU, a dynamic M of at most `gemv_m` gets the kind for few rows. The others are its sizes.
  int gemv_m, gemv_mr, gemv_kr, gemv_nc, gemv_group_size, gemv_group_order;
  int predecode_m; // from this M on, a CPU decodes each block of the rhs once, into scratch memory
  int pipeline_depth;  // the K blocks that tensor cores have in shared memory at once
  int lanes;           // of a CPU loop nest. Without it, the emitter costs several widths
  int task_vectors;    // the vectors of a long row that one CPU task takes
  int transpose_block; // the side of the blocks in which a transposition is done
  int threads;         // at most, in a workgroup
  int group_size;      // the threads of a reduction group
  int group_order;     // whether those threads are ADJACENT or INTERLEAVED with other groups'
  int split_k;         // the most groups that share the terms of one result
  int stage_storage;   // whether a row's long stages are RECOMPUTED or in SHARED_MEMORY
} Config;

Config read_config(Builder *b, MlirOperation kernel); // all zeros if it has none
void write_config(Builder *b, MlirOperation kernel, const Config *config);
const char *first_key(const Config *config); // null if it is all zeros

// The position of a string attribute in `names`, which start at 1 and end in null; or else 0.
int enum_value(const char *const *names, MlirAttribute value);
bool is_small_integer(MlirAttribute value); // signless, of 64 bits at most

#endif
