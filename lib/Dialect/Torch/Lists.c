// Lists that an op such as `aten.append.t` changes. The verifier keeps such a list from having a
// second name, so its own uses show all that happens to it.
#include "Dialect/Torch/Ops.h"
#include "Support/Inspect.h"

static bool is_list(MlirValue value) { return torch_kind(type_of(value)) == TORCH_LIST; }

bool changes_list(MlirOperation op) {
  return op.ptr && operand_count(op) > 0 && is_list(operand(op, 0)) &&
         is_mutating(torch_op_name(op));
}

// Some of these ops give the list back.
static bool gives_its_list(MlirOperation op) {
  return changes_list(op) && result_count(op) == 1 && !torch_op_is(op, "aten.pop.t");
}

bool is_changed_list(MlirValue value) {
  if (!is_list(value))
    return false;
  for (MlirOpOperand use = mlirValueGetFirstUse(value); use.ptr; use = mlirOpOperandGetNextUse(use))
    if (mlirOpOperandGetOperandNumber(use) == 0 && changes_list(mlirOpOperandGetOwner(use)))
      return true;
  return gives_its_list(definer(value));
}

MlirOperation list_constructor(MlirValue value) {
  bool is_fixed = op_is(definer(value), "torch.prim.ListConstruct") && !is_changed_list(value);
  return is_fixed ? definer(value) : (MlirOperation){0};
}

bool comes_after(MlirOperation op, MlirOperation other, MlirBlock block) {
  MlirOperation pair[] = {op, other};
  for (int i = 0; i < COUNT(pair); i++)
    while (pair[i].ptr && mlirOperationGetBlock(pair[i]).ptr != block.ptr)
      pair[i] = mlirOperationGetParentOperation(pair[i]);
  return pair[0].ptr && pair[1].ptr && mlirOperationIsBeforeInBlock(pair[1], pair[0]);
}

static bool is_new_list(MlirOperation op) {
  const char *name = torch_op_name(op);
  return op_is(op, "torch.prim.ListConstruct") ||
         (name && find_schema_row(name) && find_word("aten.__getitem__.t aten.pop.t", name) < 0);
}

static bool keeps_list(MlirOperation user, MlirValue list) {
  const char *name = torch_op_name(user);
  if (changes_list(user))
    return !same_value(operand(user, 0), list);
  return !op_is(user, "torch.prim.ListUnpack") && !(name && find_schema_row(name));
}

void verify_list_change(Builder *b, MlirOperation op) {
  MlirValue list = operand(op, 0);
  for (MlirOperation later = op; gives_its_list(definer(list));) {
    if (!comes_after(later, definer(list), block_of(list)))
      REJECT(b, op, "uses a list before it is made");
    later = definer(list);
    list = operand(later, 0);
  }
  if (!is_new_list(definer(list)))
    REJECT(b, op, "can change only a list that its function makes");
  Values names = COPY(b, VALUES(list));
  for (int n = 0; n < names.count; n++) {
    Ops users = users_of(b, names.at[n]);
    for (int i = 0; i < users.count; i++)
      if (keeps_list(users.at[i], names.at[n]) && !comes_after(users.at[i], op, block_of(list)))
        REJECT(b, op, "cannot change a list that %s has taken", op_name(users.at[i]));
      else if (gives_its_list(users.at[i]) && same_value(operand(users.at[i], 0), names.at[n]))
        PUSH(b, names, result(users.at[i], 0));
  }
}
