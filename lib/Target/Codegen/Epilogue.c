// Carries the position of an element from loops to tensors, and forward through an epilogue.
#include "Target/Codegen/Emitter.h"

Indices select_indices(Builder *b, Indices all, Ints dims) {
  Indices selected = {0};
  for (int i = 0; i < dims.count; i++)
    PUSH(b, selected, all.at[dims.at[i]]);
  return selected;
}

const Index *merged_extent(Emitter *e, Indices extents, Ints dims) {
  return ix_product(e->a, select_indices(e->b, extents, dims));
}

void delinearize(Emitter *e, const Index *position, Indices extents, Ints dims, Indices at) {
  Indices coordinates = ix_split(e->a, position, select_indices(e->b, extents, dims));
  for (int i = 0; i < dims.count; i++)
    at.at[dims.at[i]] = coordinates.at[i];
}

// Any path will do.
Indices forward_index(Emitter *e, MlirValue tensor, Indices at, MlirValue end) {
  if (same_value(tensor, end))
    return at;
  MlirOpOperand use = mlirValueGetFirstUse(tensor);
  MlirOperation user = mlirOpOperandGetOwner(use);
  if (op_is(user, "linalg.generic")) {
    Generic g = read_generic(e->b, user);
    Indices loops = loops_touching(e, &g, (int)mlirOpOperandGetOperandNumber(use), at);
    at = operand_index(e, &g, g.inputs, loops);
  } else if (!op_is(user, "tensor.cast")) {
    at = reshape_index(e, user, at, true);
  }
  return forward_index(e, result(user, 0), at, end);
}

Placed emit_epilogue(Emitter *e, MlirValue tensor, Indices at, Val val, MlirValue end) {
  struct Element *elements = e->elements;
  remember_element(e, tensor, NULL, val);
  at = forward_index(e, tensor, at, end);
  val = element_at(e, end, at);
  e->elements = elements;
  return (Placed){val, at};
}

Indices index_of_sibling(Emitter *e, MlirValue first, Indices at, MlirValue sibling) {
  if (same_value(first, sibling))
    return at;
  Generic g = read_generic(e->b, definer(first));
  Indices loops = loops_touching(e, &g, g.inputs + (int)mlirOpResultGetResultNumber(first), at);
  return operand_index(e, &g, g.inputs + (int)mlirOpResultGetResultNumber(sibling), loops);
}
