// Spells out what the SPIR-V dialect offers only as text.
#include "Target/SPIRV/Ops.h"
#include "Support/Words.h"
#include "Target/Codegen/Elementary.h"
#include "Target/GPU/Target.h"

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
