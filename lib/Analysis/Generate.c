// Builds tensor.empty, tensor.splat, reshapes, linalg.generic, and reads and writes of elements.
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Support/Scalar.h"

#include <mlir-c/AffineExpr.h>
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

MlirValue reshape_vector(Builder *b, MlirValue tensor, MlirType type, Values sizes) {
  Ints shape = shape_of_type(b, type);
  int rank = rank_of(tensor);
  if (rank == shape.count)
    return tensor;
  Attributes dims = {0};
  while (dims.count < rank || dims.count < shape.count)
    PUSH(b, dims, int_attr(b, 64, dims.count));
  MlirAttribute group = array_attr(b, dims);
  Attrs attrs = ATTRS({"reassociation", array_attr(b, (Attributes){&group, rank && shape.count})});
  if (rank > shape.count)
    return build_value_with(b, "tensor.collapse_shape", type, VALUES(tensor), attrs);
  Values operands = VALUES(tensor);
  APPEND(b, operands, sizes);
  PUSH(b, attrs, (Attr){"static_output_shape", dense_i64_attr(b, shape)});
  return build_value_with(b, "tensor.expand_shape", type, operands, attrs);
}

MlirValue reshape_static(Builder *b, MlirValue tensor, MlirType type) {
  if (same_type(type_of(tensor), type))
    return tensor;
  MlirType flat = tensor_type(INTS(element_count(b, tensor)), element_of(tensor));
  return reshape_vector(b, reshape_vector(b, tensor, flat, (Values){0}), type, (Values){0});
}

MlirValue split_dim(Builder *b, Map *known_sizes, MlirValue tensor, int dim, int64_t inner) {
  Ints old_shape = shape_of(b, tensor);
  Ints shape = {0};
  Attributes groups = {0};
  for (int i = 0; i < old_shape.count; i++) {
    MlirAttribute dims[] = {int_attr(b, 64, shape.count), int_attr(b, 64, shape.count + 1)};
    PUSH(b, groups, array_attr(b, (Attributes){dims, 1 + (i == dim)}));
    if (i == dim)
      PUSH(b, shape, old_shape.at[i] / inner);
    PUSH(b, shape, i == dim ? inner : old_shape.at[i]);
  }
  Values operands = VALUES(tensor);
  APPEND(b, operands, dynamic_sizes_of(b, known_sizes, tensor));
  return build_value_with(b, "tensor.expand_shape", tensor_type(shape, element_of(tensor)),
                          operands,
                          ATTRS({"reassociation", array_attr(b, groups)},
                                {"static_output_shape", dense_i64_attr(b, shape)}));
}

MlirValue pad_dim(Builder *b, Map *known_sizes, MlirValue tensor, int dim, MlirValue size,
                  MlirValue element) {
  Ints shape = shape_of(b, tensor);
  Ints low = {NEW(b, int64_t, shape.count), shape.count};
  Ints high = COPY(b, low);
  Values operands = VALUES(tensor);
  MlirValue amount = s_sub(b, size, sizes_of(b, known_sizes, tensor).at[dim]);
  if (!constant_int(amount, &high.at[dim])) {
    high.at[dim] = DYNAMIC;
    PUSH(b, operands, amount);
  }
  if (!high.at[dim])
    return tensor;
  shape.at[dim] =
      high.at[dim] == DYNAMIC || shape.at[dim] == DYNAMIC ? DYNAMIC : shape.at[dim] + high.at[dim];
  Attrs attrs =
      ATTRS({"static_low", dense_i64_attr(b, low)}, {"static_high", dense_i64_attr(b, high)});
  MlirOperation pad =
      build_op(b, (OpSpec){"tensor.pad", operands, TYPES(tensor_type(shape, type_of(element))),
                           attrs, INTS(1, 0, operands.count - 1), .regions = 1});
  fill_padding(b, pad, element);
  return result(pad, 0);
}

void fill_padding(Builder *b, MlirOperation pad, MlirValue element) {
  Types indices = {0};
  while (indices.count < rank_of(result(pad, 0)))
    PUSH(b, indices, index_type(b));
  Cursor saved = move_to_end(b, add_block(b, pad, 0, indices));
  build_effect(b, "tensor.yield", VALUES(element));
  b->cursor = saved;
}

static Generator enter(Builder *b, OpSpec spec, Types arguments) {
  MlirOperation op = build_op(b, spec);
  MlirBlock body = add_block(b, op, 0, arguments);
  return (Generator){op, move_to_end(b, body), arguments_of(b, body)};
}

Generator begin_generic(Builder *b, Values operands, const MlirAffineMap *maps, Ints reductions) {
  Attributes indexing = {0};
  Types elements = {0};
  for (int i = 0; i < operands.count; i++) {
    PUSH(b, indexing, mlirAffineMapAttrGet(maps[i]));
    PUSH(b, elements, element_of(operands.at[i]));
  }
  Attributes iterators = {0};
  while (iterators.count < mlirAffineMapGetNumDims(maps[0]))
    PUSH(b, iterators, parse_attr(b, "#linalg.iterator_type<parallel>"));
  for (int i = 0; i < reductions.count; i++)
    iterators.at[reductions.at[i]] = parse_attr(b, "#linalg.iterator_type<reduction>");
  MlirValue output = operands.at[operands.count - 1];
  Types results = is_tensor(output) ? TYPES(type_of(output)) : (Types){0};
  Attrs attrs = ATTRS({"indexing_maps", array_attr(b, indexing)},
                      {"iterator_types", array_attr(b, iterators)});
  OpSpec spec = {"linalg.generic", operands, results, attrs, INTS(operands.count - 1, 1),
                 .regions = 1};
  return enter(b, spec, elements);
}

Ints first_dims(Builder *b, int count) {
  Ints dims = {0};
  while (dims.count < count)
    PUSH(b, dims, dims.count);
  return dims;
}

MlirAffineMap indexing_map(Builder *b, int rank, Ints loops) {
  MlirAffineExpr *indices = NEW(b, MlirAffineExpr, loops.count);
  for (int dim = 0; dim < loops.count; dim++)
    indices[dim] = loops.at[dim] < 0 ? mlirAffineConstantExprGet(b->context, 0)
                                     : mlirAffineDimExprGet(b->context, loops.at[dim]);
  return mlirAffineMapGet(b->context, rank, 0, loops.count, indices);
}

Generator begin_generator(Builder *b, Values sizes, MlirType element, Values inputs,
                          const Ints *loops) {
  MlirAffineMap *maps = NEW(b, MlirAffineMap, inputs.count + 1);
  for (int i = 0; i < inputs.count; i++)
    maps[i] = indexing_map(b, sizes.count, loops[i]);
  maps[inputs.count] = mlirAffineMapMultiDimIdentityGet(b->context, sizes.count);
  Values operands = COPY(b, inputs);
  PUSH(b, operands, build_empty(b, sizes, element));
  return begin_generic(b, operands, maps, (Ints){0});
}

MlirValue build_index(Builder *b, int loop) {
  return build_value_with(b, "linalg.index", index_type(b), (Values){0},
                          ATTRS({"dim", int_attr(b, 64, loop)}));
}

Generator begin_generate(Builder *b, Values sizes, MlirType element) {
  Generator g = begin_generator(b, sizes, element, (Values){0}, NULL);
  for (int dim = 0; dim < sizes.count; dim++)
    PUSH(b, g.position, build_index(b, dim));
  return g;
}

Generator begin_tensor_generate(Builder *b, MlirType type, Values dynamic_sizes) {
  Types indices = {0};
  while (indices.count < mlirShapedTypeGetRank(type))
    PUSH(b, indices, index_type(b));
  Generator g =
      enter(b, (OpSpec){"tensor.generate", dynamic_sizes, TYPES(type), .regions = 1}, indices);
  g.position = g.in;
  return g;
}

MlirValue end_generate(Builder *b, Generator *generator, MlirValue element) {
  MlirOperation op = generator->op;
  build_effect(b, op_is(op, "tensor.generate") ? "tensor.yield" : "linalg.yield", VALUES(element));
  b->cursor = generator->outside;
  return result_count(op) ? result(op, 0) : operand(op, operand_count(op) - 1);
}

Values replace_entry(Builder *b, Values list, int position, MlirValue entry) {
  Values changed = COPY(b, list);
  changed.at[position] = entry;
  return changed;
}

Values drop_entry(Builder *b, Values list, int position) {
  Values rest = {0};
  for (int i = 0; i < list.count; i++)
    if (i != position)
      PUSH(b, rest, list.at[i]);
  return rest;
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
