// The stages of a row reduction: the values, such as a softmax's maximum, exponentials and sum,
// that are computed once for each row and then read by later passes over it.
#ifndef TALLOW_TARGET_CODEGEN_ROWSTAGES_H
#define TALLOW_TARGET_CODEGEN_ROWSTAGES_H

#include "Target/Codegen/Emitter.h"

// The part of a tensor that belongs to one row.
typedef struct {
  MlirValue tensor;
  Indices sizes; // 1 for each dimension that the row selects
  Indices at;    // null for each dimension to loop over
} RowStage;

RowStage stage_of(Emitter *e, MlirOperation op, Indices row);

// Puts a stage into memory and returns that, or returns null to have its readers compute it.
typedef Buffer *StageKeeper(Emitter *e, const RowStage *stage, void *data);

// Emits the stages among `ops` in order. One of a single element stays in a register, and `keep`
// decides about the others. `row` has the leading coordinates of the kernel's result.
void emit_row_stages(Emitter *e, Ops ops, Indices row, StageKeeper *keep, void *data);
// An index of this rank that starts with `row`, and has nulls after that.
Indices open_index(Builder *b, Indices row, int rank);

#endif
