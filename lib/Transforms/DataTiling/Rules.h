// The rewrites of tallow-data-tiling. DataTiling.c has the table that says where each applies.
#ifndef TALLOW_TRANSFORMS_DATATILING_RULES_H
#define TALLOW_TRANSFORMS_DATATILING_RULES_H

#include "Analysis/Contraction.h"
#include "Support/Map.h"

// What a rule knows. That leaves out which CPU it is for, so constants are the same for all.
typedef struct {
  Builder *b;
  int subgroup;                     // a GPU's lanes in a warp or a subgroup; 0 for a CPU
  Map constant_ops, sizes;          // of the current function
  Map *packings, *winograd_filters; // of the whole module, by weight
} DataTiler;

// Looks at one op, with the cursor before it, and says whether it changed anything. It leaves valid
// IR that it would not change again. It erases nothing: the maps above hold the ops' addresses.
typedef bool DataTilingRule(DataTiler *p, MlirOperation op);

DataTilingRule find_winograd_filters, pack_contraction, share_packed_weight; // PackOperands.c
DataTilingRule split_reduction;                                              // SplitReductions.c
DataTilingRule cancel_token_panels;                                          // CancelPacks.c
DataTilingRule use_token_panels, tile_spmm, pad_sparse_rows;                 // SparsePanels.c

// For a linalg.pack or unpack between a matrix and its panels of tokens: the matrix's dim of
// features. For any other op, -1.
int unpanelled_feature_dim(Builder *b, MlirOperation op);

// WinogradFilter.c. The IR keeps the plain convolution. Its filter is every second element of a 5×5
// one, in which the elements between are (g0 + g1 + g2) / 2 and (g0 - g1 + g2) / 2, along each
// side. The kernel reads all but the middle row and column of that.
MlirValue spread_filter(Builder *b, const Generic *g, const Contraction *c);
MlirValue plain_filter(Builder *b, const Generic *g, const Contraction *c, MlirValue spread);

#endif
