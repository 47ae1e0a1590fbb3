// Builds the ops of the vector dialect.
#include "Target/Codegen/Vectors.h"

#include <mlir-c/BuiltinTypes.h>

int lanes_of(MlirValue value) {
  MlirType type = type_of(value);
  return mlirTypeIsAVector(type) ? (int)mlirShapedTypeGetDimSize(type, 0) : 1;
}

MlirType with_lanes(MlirType element, int lanes) {
  if (lanes > 1 && is_complex(element))
    element = mlirIntegerTypeGet(mlirTypeGetContext(element), (unsigned)bit_width(element));
  return lanes > 1 ? vector_type(lanes, element) : element;
}

MlirValue broadcast_to(Builder *b, MlirValue value, int lanes) {
  if (lanes_of(value) >= lanes)
    return value;
  if (is_complex(type_of(value))) {
    MlirValue real = broadcast_to(b, complex_part(b, type_of(value), value, 0), lanes);
    return join_parts(b, type_of(value), real, complex_part(b, type_of(value), value, 1));
  }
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

MlirValue shuffle_lanes(Builder *b, MlirValue x, MlirValue y, Ints picks) {
  return build_value_with(b, "vector.shuffle", vector_type(picks.count, element_of(x)),
                          VALUES(x, y), ATTRS({"mask", dense_i64_attr(b, picks)}));
}

MlirValue interleave_lanes(Builder *b, MlirValue even, MlirValue odd) {
  Ints picks = {0};
  for (int lane = 0; lane < lanes_of(even); lane++)
    APPEND(b, picks, INTS(lane, lanes_of(even) + lane));
  return shuffle_lanes(b, even, odd, picks);
}

MlirValue join_parts(Builder *b, MlirType complex, MlirValue real, MlirValue imag) {
  match_lanes(b, &real, &imag);
  if (lanes_of(real) == 1)
    return build_value(b, "complex.create", complex, VALUES(real, imag));
  return build_value(b, "vector.bitcast", with_lanes(complex, lanes_of(real)),
                     VALUES(interleave_lanes(b, real, imag)));
}

MlirValue complex_part(Builder *b, MlirType complex, MlirValue z, int part) {
  MlirType type = mlirComplexTypeGetElementType(complex);
  if (lanes_of(z) == 1)
    return build_value(b, part ? "complex.im" : "complex.re", type, VALUES(z));
  MlirValue parts = build_value(b, "vector.bitcast", with_lanes(type, 2 * lanes_of(z)), VALUES(z));
  Ints picks = {0};
  for (int lane = 0; lane < lanes_of(z); lane++)
    PUSH(b, picks, 2 * lane + part);
  return shuffle_lanes(b, parts, parts, picks);
}
