// Finds what one row has of each op with ATTR_STAGE.
#include "Target/Codegen/RowStages.h"
#include "Dialect/Tallow/Attributes.h"

Indices open_index(Builder *b, Indices row, int rank) {
  Indices at = {0};
  for (int dim = 0; dim < rank; dim++)
    PUSH(b, at, dim < row.count ? row.at[dim] : NULL);
  return at;
}

RowStage stage_of(Emitter *e, MlirOperation op, Indices row) {
  Ints axes = attr_ints(e->b, get_attr(op, ATTR_STAGE));
  RowStage stage = {result(op, 0), extents_of(e, result(op, 0))};
  for (int dim = 0; dim < axes.count; dim++) {
    if (axes.at[dim] >= row.count)
      fail(e->b, "'%s' names a dimension that does not select a row", ATTR_STAGE);
    if (axes.at[dim] >= 0)
      stage.sizes.at[dim] = ix_constant(e->a, 1);
    const Index *only = ix_static(stage.sizes.at[dim]) == 1 ? ix_constant(e->a, 0) : NULL;
    PUSH(e->b, stage.at, axes.at[dim] >= 0 ? row.at[axes.at[dim]] : only);
  }
  return stage;
}

void emit_row_stages(Emitter *e, Ops ops, Indices row, StageKeeper *keep, void *data) {
  for (int i = 0; i < ops.count; i++) {
    if (!get_attr(ops.at[i], ATTR_STAGE).ptr)
      continue;
    RowStage stage = stage_of(e, ops.at[i], row);
    if (ix_static(ix_product(e->a, stage.sizes)) == 1)
      remember_element(e, stage.tensor, NULL, element_at(e, stage.tensor, stage.at));
    else if (keep)
      map_put(e->b, &e->buffers, stage.tensor.ptr, keep(e, &stage, data));
  }
}
