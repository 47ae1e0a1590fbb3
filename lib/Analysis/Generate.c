// Builds tensor.empty, tensor.splat, parallel linalg.generic, and reads and writes of elements.
#include "Analysis/Generate.h"
#include "Support/Scalar.h"

#include <mlir-c/AffineExpr.h>
#include <mlir-c/AffineMap.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

MlirType sized_type(Builder *b, Values sizes, MlirType element) {
  Ints shape = {0};
  for (int dim = 0; dim < sizes.count; dim++) {
    int64_t size = 0;
    PUSH(b, shape, constant_int(sizes.at[dim], &size) && size >= 0 ? size : DYNAMIC);
  }
  return tensor_type(shape, element);
}

static MlirValue build_sized(Builder *b, const char *name, Values operands, Values sizes,
                             MlirType element) {
  MlirType type = sized_type(b, sizes, element);
  for (int dim = 0; dim < sizes.count; dim++)
    if (mlirShapedTypeIsDynamicDim(type, dim))
      PUSH(b, operands, sizes.at[dim]);
  return build_value(b, name, type, operands);
}

MlirValue build_empty(Builder *b, Values sizes, MlirType element) {
  return build_sized(b, "tensor.empty", (Values){0}, sizes, element);
}

MlirValue build_splat(Builder *b, Values sizes, MlirValue element) {
  return build_sized(b, "tensor.splat", VALUES(element), sizes, type_of(element));
}

MlirValue cast_to_type(Builder *b, MlirValue tensor, MlirType type) {
  return same_type(type_of(tensor), type) ? tensor
                                          : build_value(b, "tensor.cast", type, VALUES(tensor));
}

static MlirAttribute indexing_map(Builder *b, int rank, Ints loops) {
  MlirAffineExpr *indices = NEW(b, MlirAffineExpr, loops.count);
  for (int dim = 0; dim < loops.count; dim++)
    indices[dim] = loops.at[dim] < 0 ? mlirAffineConstantExprGet(b->context, 0)
                                     : mlirAffineDimExprGet(b->context, loops.at[dim]);
  return mlirAffineMapAttrGet(mlirAffineMapGet(b->context, rank, 0, loops.count, indices));
}

Generator begin_generator(Builder *b, Values sizes, MlirType element, Values inputs,
                          const Ints *loops) {
  Attributes maps = {0};
  Attributes iterators = {0};
  Values operands = {0};
  Types elements = {0};
  for (int i = 0; i < inputs.count; i++)
    PUSH(b, maps, indexing_map(b, sizes.count, loops[i]));
  PUSH(b, maps, mlirAffineMapAttrGet(mlirAffineMapMultiDimIdentityGet(b->context, sizes.count)));
  for (int loop = 0; loop < sizes.count; loop++)
    PUSH(b, iterators, parse_attr(b, "#linalg.iterator_type<parallel>"));
  APPEND(b, operands, inputs);
  PUSH(b, operands, build_empty(b, sizes, element));
  for (int i = 0; i < operands.count; i++)
    PUSH(b, elements, element_of(operands.at[i]));
  MlirOperation op =
      build_op(b, (OpSpec){"linalg.generic", operands, TYPES(type_of(operands.at[inputs.count])),
                           ATTRS({"indexing_maps", array_attr(b, maps)},
                                 {"iterator_types", array_attr(b, iterators)}),
                           INTS(inputs.count, 1), .regions = 1});
  return (Generator){op, move_to_end(b, add_block(b, op, 0, elements))};
}

MlirValue end_generate(Builder *b, Generator *generator, MlirValue element) {
  build_effect(b, "linalg.yield", VALUES(element));
  b->cursor = generator->outside;
  return result(generator->op, 0);
}

Values generated_position(Builder *b, const Generator *generator) {
  Values at = {0};
  for (int dim = 0; dim < rank_of(result(generator->op, 0)); dim++)
    PUSH(b, at,
         build_value_with(b, "linalg.index", index_type(b), (Values){0},
                          ATTRS({"dim", int_attr(b, 64, dim)})));
  return at;
}

MlirValue read_at(Builder *b, MlirValue tensor, Values at) {
  Values operands = VALUES(tensor);
  APPEND(b, operands, at);
  return build_value(b, "tensor.extract", element_of(tensor), operands);
}

MlirValue write_at(Builder *b, MlirValue tensor, Values at, MlirValue element) {
  Values operands = VALUES(element, tensor);
  APPEND(b, operands, at);
  return build_value(b, "tensor.insert", type_of(tensor), operands);
}

MlirValue index_from(Builder *b, MlirValue integer) {
  return mlirTypeIsAIndex(type_of(integer))
             ? integer
             : s_cast(b, "arith.index_castui", integer, index_type(b));
}

MlirValue read_index(Builder *b, MlirValue vector, MlirValue at) {
  return index_from(b, read_at(b, vector, VALUES(at)));
}

MlirValue index_as(Builder *b, MlirValue index, MlirType integer) {
  return s_cast(b, "arith.index_cast", index, integer);
}

MlirValue write_index(Builder *b, MlirValue vector, MlirValue at, MlirValue index) {
  return write_at(b, vector, VALUES(at), index_as(b, index, element_of(vector)));
}
