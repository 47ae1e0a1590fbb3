// Builds the constant records of the ABI, each of whose fields is a number or an address.
#include "Target/Host/Host.h"
#include "Target/Host/LlvmOps.h"

#include <mlir-c/Dialect/LLVM.h>
#include <string.h>

// LLVM copies an aggregate for each element that is put into it, so a table is built in short rows.
enum { ROW_FIELDS = 16 };

static MlirValue insert_into(Builder *b, MlirValue aggregate, MlirValue item, int64_t position) {
  return build_value_with(b, "llvm.insertvalue", type_of(aggregate), VALUES(aggregate, item),
                          ATTRS({"position", dense_i64_attr(b, INTS(position))}));
}

static MlirValue field_value(Builder *b, Field field) {
  if (field.symbol)
    return address_of(b, field.symbol);
  MlirValue number = build_value_with(b, "llvm.mlir.constant", int_type(b, 64), (Values){0},
                                      ATTRS({"value", int_attr(b, 64, field.number)}));
  return build_value(b, "llvm.inttoptr", pointer_type(b), VALUES(number));
}

Field define_table(Builder *b, ModuleCode *module, const char *name, Fields fields) {
  MlirType row_type = mlirLLVMArrayTypeGet(pointer_type(b), ROW_FIELDS);
  MlirType type = mlirLLVMArrayTypeGet(row_type, (unsigned)(fields.count / ROW_FIELDS + 1));
  const char *symbol = name ? name : format(b, "table.%d", module->global_count++);
  MlirOperation global = define_global(b, module->op, symbol, type, (MlirAttribute){0}, name);
  move_to_end(b, add_block(b, global, 0, (Types){0}));
  MlirValue table = build_value(b, "llvm.mlir.zero", type, (Values){0});
  for (int first = 0; first < fields.count; first += ROW_FIELDS) {
    MlirValue row = build_value(b, "llvm.mlir.zero", row_type, (Values){0});
    for (int i = first; i < fields.count && i < first + ROW_FIELDS; i++)
      row = insert_into(b, row, field_value(b, fields.at[i]), i - first);
    table = insert_into(b, table, row, first / ROW_FIELDS);
  }
  build_effect(b, "llvm.return", VALUES(table));
  return (Field){symbol};
}

Field define_data(Builder *b, ModuleCode *module, const void *bytes, size_t size) {
  MlirIdentifier key = mlirIdentifierGet(b->context, mlirStringRefCreate(bytes, size));
  const char *symbol = map_get(&module->data, key.ptr);
  if (!symbol) {
    symbol = define_bytes(b, module->op, "data", &module->global_count, bytes, size);
    map_put(b, &module->data, key.ptr, symbol);
  }
  return (Field){symbol};
}

Field define_text(Builder *b, ModuleCode *module, const char *text) {
  return define_data(b, module, text, strlen(text) + 1);
}
