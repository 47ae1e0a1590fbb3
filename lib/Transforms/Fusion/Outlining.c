// Builds kernel functions, and finds their twins.
#include "Transforms/Fusion/Outlining.h"
#include "Analysis/Dataflow.h"
#include "Analysis/Kernels.h"

int position_in(Builder *b, Values *list, MlirValue value) {
  for (int i = 0; i < list->count; i++)
    if (same_value(list->at[i], value))
      return i;
  PUSH(b, *list, value);
  return list->count - 1;
}

bool is_scalar_constant(MlirValue value) {
  return !is_tensor(value) && op_is(definer(value), "arith.constant");
}

Map begin_kernel_body(Builder *b, MlirOperation function, Values passed, Values copied) {
  Map mapping = {0};
  move_to_end(b, body_of(function));
  for (int i = 0; i < copied.count; i++)
    clone_mapped(b, definer(copied.at[i]), &mapping);
  for (int i = 0; i < passed.count; i++)
    map_put(b, &mapping, passed.at[i].ptr, mlirBlockGetArgument(body_of(function), i).ptr);
  return mapping;
}

MlirAttribute kernel_fingerprint(Builder *b, MlirOperation function) {
  Attributes parts = {0};
  PUSH(b, parts, string_attr(b, op_text(b, function)));
  Ops ops = ops_under(b, function);
  for (int i = 0; i < ops.count; i++)
    if (op_is(ops.at[i], "cf.assert"))
      PUSH(b, parts, string_attr(b, source_line(b, mlirOperationGetLocation(ops.at[i]))));
  return array_attr(b, parts);
}

const char *share_or_name(Builder *b, KernelTable *table, MlirOperation function) {
  MlirAttribute key = kernel_fingerprint(b, function);
  const char *name = map_get(&table->names, key.ptr);
  if (name) {
    mlirOperationDestroy(function);
    return name;
  }
  name = format(b, "%s_%d", kernel_kinds[classify_kernel(b, function)], table->count++);
  set_attr(function, "sym_name", string_attr(b, name));
  name = attr_string(mlirSymbolTableInsert(table->symbols, function));
  map_put(b, &table->names, key.ptr, name);
  return name;
}

void with_kernel_table(Builder *b, MlirOperation module, KernelTable *table,
                       void (*step)(Builder *b, void *data), void *data) {
  *table = (KernelTable){mlirSymbolTableCreate(module)};
  bool succeeded = attempt(b, step, data);
  mlirSymbolTableDestroy(table->symbols);
  if (!succeeded)
    give_up(b);
}
