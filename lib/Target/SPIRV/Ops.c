// Spells out what the SPIR-V dialect offers only as text.
#include "Target/SPIRV/Ops.h"
#include "Support/Words.h"
#include "Target/Codegen/Elementary.h"

#include <mlir-c/BuiltinAttributes.h>

MlirType pointer_to(Builder *b, const char *pointee, const char *storage_class) {
  const char *text = format(b, "!spirv.ptr<%s, %s>", pointee, storage_class);
  MlirType type = mlirTypeParseGet(b->context, string_ref(text));
  if (!type.ptr)
    fail(b, "SPIR-V cannot hold a value of type %s", pointee);
  return type;
}

MlirAttribute spirv_enum(Builder *b, const char *kind, const char *value) {
  return parse_attr(b, format(b, "#spirv.%s<%s>", kind, value));
}

MlirValue spirv_constant(Builder *b, MlirType type, MlirAttribute value) {
  return build_value_with(b, "spirv.Constant", type, (Values){0}, ATTRS({"value", value}));
}

MlirValue component(Builder *b, MlirValue vector, int position) {
  MlirAttribute index = int_attr(b, 32, position);
  return build_value_with(b, "spirv.CompositeExtract", element_of(vector), VALUES(vector),
                          ATTRS({"indices", array_attr(b, (Attributes){&index, 1})}));
}

// Adds a symbol to the function's module, unless it is there already.
static void define(DeviceFunction *f, const char *op, const char *name, Attrs attrs) {
  Builder *b = f->b;
  MlirAttribute symbol = string_attr(b, name);
  Ops ops = ops_in(b, body_of(f->module));
  for (int i = 0; i < ops.count; i++)
    if (mlirAttributeEqual(get_attr(ops.at[i], "sym_name"), symbol))
      return;
  Cursor saved = b->cursor;
  b->cursor = (Cursor){body_of(f->module), f->op};
  PUSH(b, attrs, (Attr){"sym_name", symbol});
  build_op(b, (OpSpec){op, .attrs = attrs});
  b->cursor = saved;
}

MlirValue global(DeviceFunction *f, const char *name, MlirType type, bool is_built_in) {
  Builder *b = f->b;
  define(f, "spirv.GlobalVariable", name,
         ATTRS({"type", mlirTypeAttrGet(type)},
               {"built_in", is_built_in ? string_attr(b, name) : (MlirAttribute){0}}));
  return build_value_with(b, "spirv.mlir.addressof", type, (Values){0},
                          ATTRS({"variable", symbol_attr(b, name)}));
}

MlirValue built_in(DeviceFunction *f, const char *name) {
  MlirValue pointer = global(f, name, pointer_to(f->b, "i32", "Input"), true);
  return build_value(f->b, "spirv.Load", int_type(f->b, 32), VALUES(pointer));
}

MlirValue specialization_constant(DeviceFunction *f, const char *name, int id, int fallback) {
  Builder *b = f->b;
  define(f, "spirv.SpecConstant", name,
         ATTRS({"spec_id", int_attr(b, 32, id)}, {"default_value", int_attr(b, 32, fallback)}));
  return build_value_with(b, "spirv.mlir.referenceof", int_type(b, 32), (Values){0},
                          ATTRS({"spec_const", symbol_attr(b, name)}));
}

MlirValue member(Builder *b, MlirValue base, MlirValue position, MlirType type,
                 const char *storage_class) {
  return build_value(b, "spirv.AccessChain", pointer_to(b, type_text(b, type), storage_class),
                     VALUES(base, position));
}

MlirValue shared_member(Builder *b, MlirValue data, MlirValue position, MlirType type) {
  return member(b, data, s_cast(b, "arith.trunci", position, int_type(b, 32)), type, "Workgroup");
}

MlirValue quad_pointer(Builder *b, MlirType element, MlirValue data, MlirValue offset) {
  MlirValue position = shifted_right(b, offset, __builtin_ctz(QUAD));
  return shared_member(b, data, position, vector_type(QUAD, element));
}

MlirValue leading_zeros(Builder *b, MlirValue x) {
  MlirType i32 = int_type(b, 32);
  if (bit_width(type_of(x)) == 32) {
    MlirValue highest = s_unary(b, "spirv.GL.FindUMsb", x); // -1 for 0
    return s_sub(b, s_int(b, i32, 31), highest);
  }
  if (bit_width(type_of(x)) != 64)
    return count_leading_zeros(b, x);
  MlirValue high = s_cast(b, "arith.trunci", shifted_right(b, x, 32), i32);
  MlirValue is_short = compared(b, high, EQ, 0);
  MlirValue zeros =
      leading_zeros(b, s_select(b, is_short, s_cast(b, "arith.trunci", x, i32), high));
  zeros = s_select(b, is_short, s_with_int(b, "arith.addi", zeros, 32), zeros);
  return s_cast(b, "arith.extui", zeros, type_of(x));
}

bool has_value(Builder *b, Ops ops, const char *op, const char *type_name) {
  MlirType type = mlirTypeParseGet(b->context, string_ref(type_name));
  for (int i = 0; i < ops.count; i++)
    if (result_count(ops.at[i]) && same_type(type_of(result(ops.at[i], 0)), type) &&
        (!op || op_is(ops.at[i], op)))
      return true;
  return false;
}

Ops device_functions(Builder *b, MlirOperation module) {
  Ops modules = device_modules_in(b, module);
  Ops functions = {0};
  for (int i = 0; i < modules.count; i++) {
    Ops members = ops_in(b, body_of(modules.at[i]));
    for (int j = 0; j < members.count; j++)
      APPEND(b, functions, functions_in(b, members.at[j]));
  }
  return functions;
}
