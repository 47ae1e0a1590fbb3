// Builds vector.broadcast and vector.reduction.
#include "Target/Codegen/Vectors.h"

#include <mlir-c/BuiltinTypes.h>

int lanes_of(MlirValue value) {
  MlirType type = type_of(value);
  return mlirTypeIsAVector(type) ? (int)mlirShapedTypeGetDimSize(type, 0) : 1;
}

MlirType with_lanes(MlirType element, int lanes) {
  return lanes > 1 ? vector_type(lanes, element) : element;
}

MlirValue broadcast_to(Builder *b, MlirValue value, int lanes) {
  if (lanes_of(value) >= lanes)
    return value;
  return build_value(b, "vector.broadcast", vector_type(lanes, type_of(value)), VALUES(value));
}

void match_lanes(Builder *b, MlirValue *x, MlirValue *y) {
  *x = broadcast_to(b, *x, lanes_of(*y));
  *y = broadcast_to(b, *y, lanes_of(*x));
}

MlirValue reduce_lanes(Builder *b, const char *kind, MlirValue value) {
  if (lanes_of(value) == 1)
    return value;
  MlirAttribute in_any_order = {0};
  if (is_float(type_of(value)))
    in_any_order = parse_attr(b, "#arith.fastmath<reassoc>");
  return build_value_with(b, "vector.reduction", element_of(value), VALUES(value),
                          ATTRS({"kind", parse_attr(b, format(b, "#vector.kind<%s>", kind))},
                                {"fastmath", in_any_order}));
}
