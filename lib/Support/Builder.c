// Creates ops, types and attributes. Nothing else touches MlirOperationState.
#include "Support/Builder.h"
#include "Support/Inspect.h"

#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static MlirNamedAttribute named(Builder *b, Attr attr) {
  return mlirNamedAttributeGet(mlirIdentifierGet(b->context, string_ref(attr.name)), attr.value);
}

MlirOperation insert_op(Builder *b, MlirOperation op) {
  mlirBlockInsertOwnedOperationBefore(b->cursor.block, b->cursor.before, op);
  return op;
}

MlirOperation build_op(Builder *b, OpSpec spec) {
  LIST(MlirNamedAttribute) attrs = {0};
  for (int i = 0; i < spec.attrs.count; i++)
    if (spec.attrs.at[i].value.ptr)
      PUSH(b, attrs, named(b, spec.attrs.at[i]));
  if (spec.segments.count)
    PUSH(b, attrs, named(b, (Attr){"operandSegmentSizes", dense_i32_attr(b, spec.segments)}));
  for (int i = 0; i < spec.operands.count; i++)
    if (!spec.operands.at[i].ptr)
      fail(b, "internal error: operand %d of %s is missing", i, spec.name);

  MlirOperationState state = mlirOperationStateGet(string_ref(spec.name), b->loc);
  if (spec.operands.count)
    mlirOperationStateAddOperands(&state, spec.operands.count, spec.operands.at);
  if (spec.results.count)
    mlirOperationStateAddResults(&state, spec.results.count, spec.results.at);
  if (spec.successors.count)
    mlirOperationStateAddSuccessors(&state, spec.successors.count, spec.successors.at);
  if (attrs.count)
    mlirOperationStateAddAttributes(&state, attrs.count, attrs.at);
  for (int i = 0; i < spec.regions; i++) {
    MlirRegion region = mlirRegionCreate();
    mlirOperationStateAddOwnedRegions(&state, 1, &region);
  }
  return insert_op(b, mlirOperationCreate(&state));
}

MlirValue build_value_with(Builder *b, const char *name, MlirType type, Values operands,
                           Attrs attrs) {
  return result(build_op(b, (OpSpec){name, operands, TYPES(type), .attrs = attrs}), 0);
}

MlirValue build_value(Builder *b, const char *name, MlirType type, Values operands) {
  return build_value_with(b, name, type, operands, (Attrs){0});
}

void build_effect(Builder *b, const char *name, Values operands) {
  build_op(b, (OpSpec){name, .operands = operands});
}

MlirOperation build_like(Builder *b, MlirOperation model, Values operands, Types results) {
  Attrs attrs = {0};
  for (intptr_t i = 0, n = mlirOperationGetNumAttributes(model); i < n; i++) {
    MlirNamedAttribute attr = mlirOperationGetAttribute(model, i);
    PUSH(b, attrs, (Attr){mlirIdentifierStr(attr.name).data, attr.attribute});
  }
  return build_op(b, (OpSpec){op_name(model), operands, results, attrs,
                              .regions = (int)mlirOperationGetNumRegions(model)});
}

MlirOperation build_function(Builder *b, const char *name, Types inputs, Types results,
                             bool is_public) {
  MlirAttribute visibility = is_public ? (MlirAttribute){0} : string_attr(b, "private");
  MlirOperation function = build_op(b, (OpSpec){"func.func", .regions = 1,
                                                .attrs = ATTRS({"sym_name", string_attr(b, name)},
                                                               {"sym_visibility", visibility})});
  set_function_type(b, function, inputs, results);
  add_block(b, function, 0, inputs);
  return function;
}

void set_function_type(Builder *b, MlirOperation function, Types inputs, Types results) {
  MlirType type =
      mlirFunctionTypeGet(b->context, inputs.count, inputs.at, results.count, results.at);
  set_attr(function, "function_type", mlirTypeAttrGet(type));
}

void update_function_type(Builder *b, MlirOperation function) {
  MlirBlock body = body_of(function);
  set_function_type(b, function, types_of(b, arguments_of(b, body)),
                    types_of(b, operands_of(b, mlirBlockGetTerminator(body))));
}

MlirBlock add_block(Builder *b, MlirOperation op, int region, Types arguments) {
  MlirBlock block = mlirBlockCreate(0, NULL, NULL);
  mlirRegionAppendOwnedBlock(mlirOperationGetRegion(op, region), block);
  for (int i = 0; i < arguments.count; i++)
    mlirBlockAddArgument(block, arguments.at[i], b->loc);
  return block;
}

void set_attr(MlirOperation op, const char *name, MlirAttribute value) {
  mlirOperationSetAttributeByName(op, string_ref(name), value);
}

void set_signature_attr(Builder *b, MlirOperation function, const char *list, int position,
                        Attr attr) {
  MlirType type = mlirTypeAttrGetValue(get_attr(function, "function_type"));
  intptr_t count = strcmp(list, "arg_attrs") == 0 ? mlirFunctionTypeGetNumInputs(type)
                                                  : mlirFunctionTypeGetNumResults(type);
  MlirAttribute old = get_attr(function, list);
  Attributes dictionaries = {0};
  for (intptr_t i = 0; i < count; i++)
    PUSH(b, dictionaries,
         old.ptr && i < mlirArrayAttrGetNumElements(old) ? mlirArrayAttrGetElement(old, i)
                                                         : dictionary_attr(b, (Attrs){0}));
  if (position >= dictionaries.count)
    fail(b, "internal error: %s has no entry %d", list, position);

  LIST(MlirNamedAttribute) entries = {0};
  PUSH(b, entries, named(b, attr));
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(dictionaries.at[position]); i++) {
    MlirNamedAttribute entry = mlirDictionaryAttrGetElement(dictionaries.at[position], i);
    if (!mlirIdentifierEqual(entry.name, entries.at[0].name))
      PUSH(b, entries, entry);
  }
  dictionaries.at[position] = mlirDictionaryAttrGet(b->context, entries.count, entries.at);
  set_attr(function, list, array_attr(b, dictionaries));
}

void replace_op(MlirOperation op, Values replacements) {
  for (int i = 0; i < replacements.count; i++)
    mlirValueReplaceAllUsesOfWith(result(op, i), replacements.at[i]);
  mlirOperationDestroy(op);
}

static Cursor move_to(Builder *b, MlirBlock block, MlirOperation before) {
  Cursor saved = b->cursor;
  b->cursor = (Cursor){block, before};
  return saved;
}

Cursor move_to_end(Builder *b, MlirBlock block) { return move_to(b, block, (MlirOperation){0}); }

Cursor move_to_start(Builder *b, MlirBlock block) {
  return move_to(b, block, mlirBlockGetFirstOperation(block));
}

Cursor move_before(Builder *b, MlirOperation op) {
  b->loc = mlirOperationGetLocation(op);
  return move_to(b, mlirOperationGetBlock(op), op);
}

Cursor move_after(Builder *b, MlirOperation op) {
  b->loc = mlirOperationGetLocation(op);
  return move_to(b, mlirOperationGetBlock(op), mlirOperationGetNextInBlock(op));
}

MlirType index_type(Builder *b) { return mlirIndexTypeGet(b->context); }
MlirType int_type(Builder *b, int bits) { return mlirIntegerTypeGet(b->context, (unsigned)bits); }
MlirType f32_type(Builder *b) { return mlirF32TypeGet(b->context); }
MlirType f64_type(Builder *b) { return mlirF64TypeGet(b->context); }

MlirType tensor_type(Ints shape, MlirType element) {
  return mlirRankedTensorTypeGet(shape.count, shape.at, element, (MlirAttribute){0});
}

MlirType vector_type(int64_t lanes, MlirType element) {
  return mlirVectorTypeGet(1, &lanes, element);
}

MlirType with_element(Builder *b, MlirType like, MlirType element) {
  if (!mlirTypeIsAShaped(like))
    return element;
  if (mlirTypeIsAUnrankedTensor(like))
    return mlirUnrankedTensorTypeGet(element);
  if (mlirTypeIsAUnrankedMemRef(like))
    return mlirUnrankedMemRefTypeGet(element, mlirUnrankedMemrefGetMemorySpace(like));
  Ints shape = shape_of_type(b, like);
  if (mlirTypeIsARankedTensor(like))
    return mlirRankedTensorTypeGet(shape.count, shape.at, element,
                                   mlirRankedTensorTypeGetEncoding(like));
  if (mlirTypeIsAMemRef(like))
    return mlirMemRefTypeGet(element, shape.count, shape.at, mlirMemRefTypeGetLayout(like),
                             mlirMemRefTypeGetMemorySpace(like));
  if (!mlirTypeIsAVector(like))
    fail(b, "cannot change the element type of %s", type_text(b, like));
  bool *is_scalable = NEW(b, bool, shape.count);
  for (int dim = 0; dim < shape.count; dim++)
    is_scalable[dim] = mlirVectorTypeIsDimScalable(like, dim);
  return mlirVectorTypeGetScalable(shape.count, shape.at, is_scalable, element);
}

MlirAttribute unit_attr(Builder *b) { return mlirUnitAttrGet(b->context); }

MlirAttribute int_attr(Builder *b, int bits, int64_t value) {
  return mlirIntegerAttrGet(int_type(b, bits), value);
}

MlirAttribute string_attr(Builder *b, const char *text) {
  return mlirStringAttrGet(b->context, string_ref(text));
}

MlirAttribute symbol_attr(Builder *b, const char *name) {
  return mlirFlatSymbolRefAttrGet(b->context, string_ref(name));
}

MlirAttribute array_attr(Builder *b, Attributes items) {
  return mlirArrayAttrGet(b->context, items.count, items.at);
}

MlirAttribute dictionary_attr(Builder *b, Attrs entries) {
  MlirNamedAttribute *items = NEW(b, MlirNamedAttribute, entries.count);
  for (int i = 0; i < entries.count; i++)
    items[i] = named(b, entries.at[i]);
  return mlirDictionaryAttrGet(b->context, entries.count, items);
}

MlirAttribute dense_i32_attr(Builder *b, Ints values) {
  int32_t *narrow = NEW(b, int32_t, values.count);
  for (int i = 0; i < values.count; i++)
    narrow[i] = (int32_t)values.at[i];
  return mlirDenseI32ArrayGet(b->context, values.count, narrow);
}

MlirAttribute dense_i64_attr(Builder *b, Ints values) {
  return mlirDenseI64ArrayGet(b->context, values.count, values.at);
}

MlirAttribute parse_attr(Builder *b, const char *text) {
  MlirAttribute attr = mlirAttributeParseGet(b->context, string_ref(text));
  if (!attr.ptr)
    fail(b, "internal error: %s is not an attribute", text);
  return attr;
}
