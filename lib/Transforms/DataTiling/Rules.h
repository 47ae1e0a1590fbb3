// The rewrites of tallow-data-tiling. DataTiling.c has the table that says where each applies.
#ifndef TALLOW_TRANSFORMS_DATATILING_RULES_H
#define TALLOW_TRANSFORMS_DATATILING_RULES_H

#include "Analysis/Combiner.h"
#include "Analysis/Contraction.h"
#include "Support/Map.h"

// What a rule knows. That leaves out which CPU it is for, so constants are the same for all.
typedef struct {
  Builder *b;
  int subgroup;                         // a GPU's lanes in a warp or a subgroup; 0 for a CPU
  MlirOperation function;               // that the rule is going through
  Map constant_ops, sizes, inflation;   // of that function
  Map *layouts;                         // likewise; null until the rule first needs them
  Map *packings, *winograd_filters;     // of the whole module, by weight
  Map *decoded_packings, *code_layouts; // likewise, by `origin_key`
  Map *segments;                        // of scatters, by the rows that they update
} DataTiler;

// Looks at one op, with the cursor before it, and says whether it changed anything. It leaves valid
// IR that it would not change again. It erases nothing: the maps above hold the ops' addresses.
typedef bool DataTilingRule(DataTiler *p, MlirOperation op);

DataTilingRule find_winograd_filters, pack_contraction, share_packed_weight; // PackOperands.c
DataTilingRule multiply_integers;                                            // IntegerMatmul.c
DataTilingRule keep_gathers_narrow, keep_weights_narrow;                     // NarrowWeights.c
DataTilingRule fold_taps;                                                    // FoldTaps.c
DataTilingRule split_over_pixels;                                            // ChannelReductions.c
DataTilingRule segment_scatter;                                              // SegmentScatters.c
DataTilingRule split_reduction;                                              // SplitReductions.c
DataTilingRule cancel_token_panels;                                          // CancelPacks.c
DataTilingRule use_token_panels, tile_spmm, pad_sparse_rows;                 // SparsePanels.c

// SplitReductions.c. If the op is a reduction that runs at each call, has no strategy yet and may
// take its terms in any order: how it combines them. Else null.
const Combiner *match_unsplit_reduction(DataTiler *p, MlirOperation op, Generic *g);

// PackOperands.c
typedef struct {
  Ints order; // of the dimensions, outermost first
  int tiled_dim;
  int64_t tile; // pieces of `tiled_dim` of this size lie innermost; or 0
} Packing;

// The same tensor, read from a packed copy.
MlirValue repack(DataTiler *p, MlirValue tensor, Packing packing);
bool is_worth_packing(DataTiler *p, const Generic *g, const Contraction *c);
// Reads a transposed rhs through the indexing map instead, so that its source is what is packed.
void fold_transposed_rhs(Builder *b, const Generic *g);

// NarrowWeights.c. The key is the same for a constant and for its equal in another function. It may
// be the same for two parts of one weight too, so it must decide no more than a layout.
const void *origin_key(DataTiler *p, MlirValue tensor);
// A copy of the ops that decode a matmul's operand, in which all that they read is in panels.
bool can_decode_from_panels(DataTiler *p, MlirValue tensor, int n_dim, int64_t panel);
MlirValue decode_from_panels(DataTiler *p, MlirValue tensor, int n_dim, int k_dim, int64_t panel);

// For a linalg.pack or unpack between a matrix and its panels of tokens: the matrix's dim of
// features. For any other op, -1.
int unpanelled_feature_dim(Builder *b, MlirOperation op);

// WinogradFilter.c. The IR keeps the plain convolution. Its filter is every second element of a 5×5
// one, in which the elements between are (g0 + g1 + g2) / 2 and (g0 - g1 + g2) / 2, along each
// side. The kernel reads all but the middle row and column of that.
MlirValue spread_filter(Builder *b, const Generic *g, const Contraction *c);
MlirValue plain_filter(Builder *b, const Generic *g, const Contraction *c, MlirValue spread);

#endif
