// Spells out what the SPIR-V dialect offers only as text.
#include "Target/SPIRV/Ops.h"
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
