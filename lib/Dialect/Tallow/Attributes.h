// The discardable attributes that the back end's passes leave for one another.
#ifndef TALLOW_DIALECT_TALLOW_ATTRIBUTES_H
#define TALLOW_DIALECT_TALLOW_ATTRIBUTES_H

// On a linalg.generic that is to run as a register-tiled contraction: array<i64: rows, columns>.
#define ATTR_TILE "tallow.tile"
// Beside it: the op is a convolution to run by Winograd's method, and its filter is prepared.
#define ATTR_WINOGRAD "tallow.winograd"
// On both halves of a reduction that has been cut into parts, so that neither is cut again.
#define ATTR_PARTS "tallow.parts"
// On a linalg.generic: the loop that should run along vector lanes, and so along memory.
#define ATTR_LANE_LOOP "tallow.lane_loop"
// On a linalg.generic that is a SpMM (see Sparse/Product.h): array<i64: the layout of
// its dense operand, that of its result, the multiple that its rows are padded to>.
#define ATTR_SPARSE "tallow.sparse"
// On such a product, if it is to run in register tiles: array<i64: rows, tokens>.
#define ATTR_SPARSE_TILE "tallow.sparse_tile"

// For a GPU, on a linalg.generic:
// Beside ATTR_TILE, whose value then means nothing: whether tiles of the operands pass through
// shared memory. Either way they may be any views.
#define ATTR_SHARED_TILES "tallow.shared_tiles"
#define ATTR_WEIGHS_VALUES "tallow.weighs_values" // its lhs is a softmax
#define ATTR_SPLIT "tallow.split" // several workgroups share each result's terms, so it is stored
#define ATTR_VIEW "tallow.view"   // it is so cheap that every reader should repeat it

// The conversion from torch leaves these, for back ends with other algorithms than its own:
// On the product `exp(x - maximum) * (1 / sum)` of a softmax over the last dimension: 1 if a row of
// minus infinities gives zeros, and 0 if it gives NaNs.
#define ATTR_SOFTMAX "tallow.softmax"
// Beside it: the input is minus infinity above the diagonal, and holds nothing but scaled scores.
#define ATTR_CAUSAL "tallow.causal"
// On a math.exp: its operand is never positive.
#define ATTR_NONPOSITIVE "tallow.nonpositive"
// On an scf.for that carries a tensor and an accumulator: its way of adding to the accumulator is
// associative, and its iterations depend on each other in no other way.
#define ATTR_SCAN "tallow.scan"
// On an scf loop whose second result starts, in each row, with the places of the keys in stable
// ascending order. The keys are an scf.while's first operand, or what an scf.for first reads.
#define ATTR_SORT "tallow.sort"

// On a function that is a kernel: how many leading dimensions of its result select a row, or -1.
#define ATTR_KERNEL "tallow.kernel"
// On an op in a kernel that is computed once for each row, ahead of its users. For each dimension
// of its result: the row dimension that selects it, or -1 if the whole dimension is kept.
#define ATTR_STAGE "tallow.stage"

// On an op in a kernel that ends one part of a chain (see Chains.h): that part's ATTR_KERNEL.
#define ATTR_PART "tallow.part"

// On a kernel's arguments and results:
#define ATTR_SIZES "tallow.sizes" // the positions of the arguments with its dynamic sizes
#define ATTR_INNERMOST_DIM "tallow.innermost_dim" // this dimension is stored innermost
#define ATTR_UPDATED "tallow.updated"             // the kernel writes to this argument
#define ATTR_PROMOTED "tallow.promoted"           // f16 or bf16 values are stored as f32, unrounded

// On a function: the function that computes its trailing arguments from the weights.
#define ATTR_PREPARE "tallow.prepare"
// On the first of those arguments: for it and each later one, the position among the results.
#define ATTR_CONSTANTS "tallow.constants"
// On a function's argument: its name for the user, or the name of the weight that it takes.
#define ATTR_NAME "tallow.name"
// On a function's argument or result of i8: its caller sees uint8.
#define ATTR_UNSIGNED "tallow.unsigned"

// On a function: the bytes of its arena.
#define ATTR_ARENA_BYTES "tallow.arena_bytes"
// On a call, with an entry or -1 for each result. A result with neither is allocated at run time.
#define ATTR_ARENA_OFFSETS "tallow.arena_offsets"
#define ATTR_RESULT_POSITIONS "tallow.result_positions" // it is written straight to this result

#endif
