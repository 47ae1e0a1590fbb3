// Reads the structure of a kernel function from its body.
#ifndef TALLOW_ANALYSIS_KERNELS_H
#define TALLOW_ANALYSIS_KERNELS_H

#include "Analysis/Structured.h"
#include "Dialect/Tallow/Config.h"

enum { MAX_HEAD_SIZE = 256 }; // of fused attention, which reads all keys for each block of queries

// The kind that suits the kernel's ops. It names the kernel, and is the default of its config.
KernelKind classify_kernel(Builder *b, MlirOperation kernel);

Ops kernels_in(Builder *b, MlirOperation module);
// Those of one op, and after them any stages of a row reduction that it stores. A kernel that
// updates a tensor in place has the source of its `kernel_update` first.
Values kernel_results(Builder *b, MlirOperation kernel);
MlirOperation kernel_update(MlirOperation kernel); // its op with ATTR_IN_PLACE, or null
int stored_stage_count(Builder *b, MlirOperation kernel);
// The contractions that have a strategy, in order: one matmul or SpMM, or attention's two.
Ops contractions_in(Builder *b, Ops ops);
MlirOperation loop_region(Builder *b, MlirOperation kernel); // a LOOPS_KERNEL's scf.execute_region
bool is_reduction(Builder *b, MlirOperation op);
int row_rank_of(MlirOperation op); // ATTR_ROW_RANK, or -1
// The kind that a GPU has instead, for when M is small; or NO_KERNEL.
KernelKind kind_for_few_rows(KernelKind kind);

#endif
