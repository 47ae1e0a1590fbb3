// The `tallow` dialect. It has no ops or types: it declares the attributes that passes leave on
// upstream ops, and verifies them. docs/kernels.md describes them for users.
#ifndef TALLOW_DIALECT_TALLOW_ATTRIBUTES_H
#define TALLOW_DIALECT_TALLOW_ATTRIBUTES_H

#include "Support/Inspect.h"

// On a module: the CPU target or NVIDIA chip that it is compiled for, and the path of libdevice.
#define ATTR_TARGET "tallow.target"
#define ATTR_CHIP "tallow.chip"
#define ATTR_LIBDEVICE "tallow.libdevice"
// On a module: array<i64: major, minor>, the release of PyTorch whose answers its torch ops give.
// Without it, that is 2.13.
#define ATTR_PYTORCH "tallow.pytorch"
// Whether the module that is being built in asks for that release, or a later one.
bool follows_pytorch(const Builder *b, int major, int minor);

// On a function's argument or result:
#define ATTR_NAME "tallow.name"         // its name for the user, or that of the weight it takes
#define ATTR_UNSIGNED "tallow.unsigned" // an integer that the caller sees as unsigned
#define ATTR_FLOAT8 "tallow.float8"     // an i8 that holds the bits of this 8-bit float type

// Facts that the conversion from torch records. Dropping one costs only speed.
// On the last op of a softmax over the last dimension, `exp(x - maximum) * (1 / sum)`: 1 if a row
// of minus infinities gives zeros, and 0 if it gives NaNs.
#define ATTR_SOFTMAX "tallow.softmax"
// Beside it: the input is minus infinity above the diagonal, and holds nothing but scaled scores.
#define ATTR_CAUSAL "tallow.causal"
// On the op that gives such a softmax its input: its second and third inputs hold, for each row,
// the first column and the end of those that are not minus infinity. A CPU skips the others, in
// blocks that divide KEY_BLOCK.
#define ATTR_KEY_RANGE "tallow.key_range"
enum { KEY_BLOCK = 64 };
// On a linalg.generic: it gives `source[indices[i], j, k...]`, where `indices` is its one input,
// and the last op of its body extracts from `source`.
#define ATTR_BATCH_GATHER "tallow.batch_gather"
// On a linalg.generic that dequantises or packs its first input: the least and the greatest of
// those codes.
#define ATTR_RANGE "tallow.range"
// Beside it: along this dimension, the sum of the signed codes 2i and 2i + 1 is at most MAX_PAIR in
// magnitude. Their products with any two unsigned bytes then add up within 16 bits.
#define ATTR_PAIRED_DIM "tallow.paired_dim"
enum { MAX_PAIR = 128 };
#define ATTR_NONPOSITIVE "tallow.nonpositive" // on a math.exp: its operand is never positive
// On a torch op, then on the linalg ops that it becomes, and last on their arith.mulf: a matmul of
// f32 may round its operands to TF32.
#define ATTR_TF32 "tallow.tf32"
// On an scf.for that carries a tensor and an accumulator: it is an associative scan.
#define ATTR_SCAN "tallow.scan"
// On an arith.cmpi in a reduction whose first loop counts parts of its first reduced loop: it says
// whether the position in the whole is below the extent, and the terms beyond that do not matter.
#define ATTR_RAGGED "tallow.ragged"
// On an scf.for: no iteration touches an element that another writes.
#define ATTR_DISJOINT "tallow.disjoint"
// On a tensor.insert in a nest of loops: no two iterations write the same element with it.
#define ATTR_UNIQUE "tallow.unique"
// On an scf loop whose second result starts, in each row, with the positions of the keys in stable
// ascending order. The keys are an scf.while's first operand, or what an scf.for first reads.
#define ATTR_SORT "tallow.sort"
// On an scf.for over rows: it writes the inverse of each row of the one tensor that it reads.
#define ATTR_INVERSION "tallow.inversion"
#define ATTR_WHOLE "tallow.whole" // on a tensor.extract_slice: it is all of its source

// On a linalg.generic, ahead of fusion:
#define ATTR_STRATEGY "tallow.strategy" // see Strategy
// It is a contraction of quads, which are four bytes in an i32: its body adds up their products.
// array<i64: the position of the operand whose bytes are unsigned, the greatest of those bytes, the
// greatest magnitude of a sum of the first two products or the last two>.
#define ATTR_DOT "tallow.dot"
// Its body extracts each element of a tensor at most once, so what computes them can fuse with it.
#define ATTR_READS_ONCE "tallow.reads_once"
// Its four inputs are neighbouring bytes of one tensor, and it gives their quad.
#define ATTR_QUADS "tallow.quads"
// On any op, or a kernel's call: it decodes a narrow weight, so it is never hoisted. Every reader
// computes it again, and a matmul does so in its inner loop.
#define ATTR_DECODE "tallow.decode"
// It is an SpMM (see Spmm.h): array<i64: the dense operand's TokenLayout, the result's, the
// multiple that the sparse rows are padded to>.
#define ATTR_SPARSE "tallow.sparse"

// On a tensor.insert_slice: it writes into its destination's memory. It ends the kernel that
// computes its source, whose first argument is the destination. That kernel's calls have it too.
// On a reshape of static sizes, between two of those: it has its operand's memory.
#define ATTR_IN_PLACE "tallow.in_place"

// On a kernel, which is a private function that holds a group of fused ops:
#define ATTR_KERNEL "tallow.kernel"
#define ATTR_CONFIG "tallow.config" // see Config.h
// On its arguments and results, these define how a tensor is stored:
#define ATTR_SIZES "tallow.sizes" // the positions of the arguments with its dynamic sizes
#define ATTR_INNERMOST_DIM "tallow.innermost_dim" // the other dimensions keep their order
#define ATTR_PROMOTED "tallow.promoted"           // f16 or bf16 values are held as f32, unrounded
#define ATTR_UPDATED "tallow.updated"             // the kernel writes to this argument
// On its ops:
// The op ends a row reduction, such as a softmax. So many leading dimensions of it select a row.
#define ATTR_ROW_RANK "tallow.row_rank"
// The op is computed once for each row, ahead of its users. For each dimension of its result: the
// row dimension that selects it, or -1 if the whole dimension is kept. A CPU's kernel may return
// it.
#define ATTR_STAGE "tallow.stage"
#define ATTR_PHASE_END "tallow.phase_end" // the op gives fused attention's scores or probabilities

// On a function: the one that computes its trailing arguments, the constants, from the weights.
#define ATTR_PREPARE "tallow.prepare"
// On the first of those arguments: for it and each later one, its position among that function's
// results.
#define ATTR_CONSTANTS "tallow.constants"

// The memory plan. On a function:
#define ATTR_ARENA_BYTES "tallow.arena_bytes"
// On a call, with an entry or -1 for each result. A result with neither is allocated at run time.
#define ATTR_ARENA_OFFSETS "tallow.arena_offsets"
#define ATTR_RESULT_POSITIONS "tallow.result_positions" // it is written straight to this result
// On a call: the next launch of its block may start before this one has ended.
#define ATTR_NO_BARRIER "tallow.no_barrier"

// In generated code:
#define ATTR_THREADS "tallow.threads"               // on a device function: its workgroup's size
#define ATTR_SOFT_F64 "tallow.soft_f64"             // on one: integers do its f64 arithmetic
#define ATTR_READ_ONLY "tallow.read_only"           // on an address that nothing writes to
#define ATTR_FORWARDS_ERROR "tallow.forwards_error" // on a cf.assert that returns a callee's error

// How a linalg.generic is going to run. Data tiling decides it, and fusion goes by it.
typedef enum {
  NO_STRATEGY,
  PACKED_MATMUL,  // on a CPU, by a microkernel over its packed rhs
  WINOGRAD,       // likewise, with a filter that has been transformed
  PACKED_SPMM,    // on a CPU, in register tiles over panels of the dense operand
  DEPTHWISE,      // a convolution whose channels run along the vector lanes
  LONG_DEPTHWISE, // one that runs as a plain reduction, since its sum must be cut into blocks
  PARTIAL,        // one half of a reduction that has been split in the IR
  TILED_MATMUL,   // on a GPU, through shared memory
  UNTILED_MATMUL, // on a GPU, as a GEMV or as a reduction for each result
  SPLIT_K,        // on a GPU, several workgroups share each result's terms
  BLOCK_SUM,      // it scales and adds up its first input, an ATTR_DOT's sums for each block of K
  REMATERIALIZE,  // every reader computes it again
} Strategy;

Strategy strategy_of(MlirOperation op); // NO_STRATEGY for a null op
void set_strategy(Builder *b, MlirOperation op, Strategy strategy);

#endif
