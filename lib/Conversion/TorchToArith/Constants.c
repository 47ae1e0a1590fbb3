// Constant numbers and tensors.
#include "Conversion/Driver/Driver.h"
#include "Shim/Resources.h"

#include <mlir-c/BuiltinAttributes.h>

static void number(Builder *b, Args *a) {
  give_item(b, a, item_of(b, a->conversion, result(a->op, 0)));
}

// The same bytes under the builtin element type.
static MlirAttribute retype(Builder *b, MlirAttribute elements, MlirType type) {
  if (same_type(mlirAttributeGetType(elements), type))
    return elements;
  if (resource_name(elements))
    return retype_resource(elements, type);
  if (!mlirAttributeIsADenseElements(elements))
    fail(b, "its value must be dense");
  int64_t count =
      mlirDenseElementsAttrIsSplat(elements) ? 1 : mlirElementsAttrGetNumElements(elements);
  return mlirDenseElementsAttrRawBufferGet(type, (size_t)(count * bit_width(type) / 8),
                                           mlirDenseElementsAttrGetRawData(elements));
}

static Tensor literal(Builder *b, const Args *a) {
  MlirAttribute elements = get_attr(a->op, "value");
  MlirType written = mlirAttributeGetType(elements);
  Dtype dtype = dtype_of_element(element_type(written));
  // Signless integers hold several dtypes, so the declared type tells which.
  Dtype declared = tensor_info(type_of(result(a->op, 0))).dtype;
  if (same_type(element_type(written), dtype_type(b, declared)))
    dtype = declared;
  require_dtype(b, dtype, ALL_DTYPES);
  MlirType type = tensor_type(shape_of_type(b, written), dtype_type(b, dtype));
  MlirAttribute value = retype(b, elements, type);
  return t_wrap(
      b, build_value_with(b, "arith.constant", type, (Values){0}, ATTRS({"value", value})), dtype);
}

static const Lowering rows[] = {
    {"constant.int constant.float constant.bool", .general = number},
    {"vtensor.literal", .lower = literal},
};

const Family constant_family = {"constants", .stages = TO_ARITH, ROWS(rows)};
