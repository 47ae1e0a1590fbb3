// The rewrites of tallow-alter-op-layout. AlterOpLayout.c has the table that says where each
// applies.
#ifndef TALLOW_TRANSFORMS_DATATILING_RULES_H
#define TALLOW_TRANSFORMS_DATATILING_RULES_H

#include "Support/Inspect.h"
#include "Support/Map.h"
#include "Support/Pass.h"
#include "Target/Description/Cpus.h"

// What a rule knows while it goes through one function.
typedef struct {
  Builder *b;
  const Target *target; // null on a GPU
  int subgroup;         // a GPU's lanes in a warp or a subgroup
  Map constant_ops, sizes;
} DataTiler;

// Looks at one op, with the cursor before it, and says whether it changed anything. It leaves valid
// IR that it would not change again. It erases nothing: the maps above hold the ops' addresses.
typedef bool DataTilingRule(DataTiler *p, MlirOperation op);

DataTilingRule pack_contraction;                             // LLVMCPU/PackOperands.c
DataTilingRule split_reduction;                              // LLVMCPU/SplitReductions.c
DataTilingRule cancel_token_panels;                          // Cancel.c
DataTilingRule use_token_panels, tile_spmm, pad_sparse_rows; // Panels.c

// For a linalg.pack or unpack between a matrix and its panels of tokens: the matrix's dim of
// features. For any other op, -1.
int unpanelled_feature_dim(Builder *b, MlirOperation op);

void apply_rule(DataTiler p, MlirOperation module, DataTilingRule *rule, bool verifies_each);

extern const PassInfo alter_op_layout_pass;

#endif
