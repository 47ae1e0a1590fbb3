// Fills in unknown ranks, sizes and dtypes, by lowering a copy of each function and keeping only
// the types that came out.
#include "Conversion/Driver/Driver.h"

#include <string.h>

static bool has_callers(Builder *b, MlirOperation function) {
  MlirOperation module = mlirOperationGetParentOperation(function);
  const char *name = attr_string(get_attr(function, "sym_name"));
  Ops ops = module.ptr ? ops_under(b, module) : (Ops){0};
  for (int i = 0; i < ops.count; i++)
    if (op_is(ops.at[i], "func.call") && !strcmp(attr_string(get_attr(ops.at[i], "callee")), name))
      return true;
  return false;
}

// Ops with a schema take any tensor type, as lists do. The others may depend on the old one.
static bool takes_refined(Builder *b, MlirOperation user, bool may_change_results) {
  if (op_is(user, "func.return"))
    return may_change_results;
  const char *name = torch_op_name(user);
  return name && mlirOperationGetNumRegions(user) == 0 &&
         (find_schema(b, name) || op_is(user, "torch.prim.ListConstruct") ||
          op_is(user, "torch.bind_symbolic_shape") || op_is(user, "torch.tensor_static_info_cast"));
}

static void refine_value(Builder *b, MlirValue value, MlirType type, bool may_change_results) {
  MlirType old = type_of(value);
  if (torch_kind(old) != TORCH_VTENSOR || same_type(old, type))
    return;
  mlirValueSetType(value, type);
  Ops users = users_of(b, value);
  MlirValue cast = {0};
  move_after(b, definer(value));
  for (int u = 0; u < users.count; u++)
    for (int i = 0; i < operand_count(users.at[u]); i++) {
      if (!same_value(operand(users.at[u], i), value) ||
          takes_refined(b, users.at[u], may_change_results))
        continue;
      if (!cast.ptr)
        cast = build_value(b, "torch.tensor_static_info_cast", old, VALUES(value));
      mlirOperationSetOperand(users.at[u], i, cast);
    }
}

enum { SHAPES = 1, DTYPES = 2 };

typedef struct {
  MlirOperation function, copy;
  bool may_change_results;
  unsigned parts;
} Refinement;

static MlirType refined_type(Builder *b, MlirType old, Tensor x, unsigned parts) {
  TensorInfo info = tensor_info(parts & SHAPES ? inferred_type(b, x) : old);
  info.dtype = parts & DTYPES ? x.dtype : tensor_info(old).dtype;
  return torch_tensor_type(b->context, TORCH_VTENSOR, info);
}

static void refine_function(Builder *b, void *data) {
  const Refinement *r = data;
  Ops ops = ops_under(b, r->function);
  Ops twins = ops_under(b, r->copy);
  Conversion c = {{ALL_STAGES, .complete = true, .dry_run = true}};
  convert_function(b, &c, r->copy);
  if (c.failed)
    give_up(b);
  for (int i = 0; i < ops.count; i++) {
    // The results of a region's op must match what it yields, and a literal's its attribute.
    if (mlirOperationGetNumRegions(ops.at[i]) > 0 || operand_count(ops.at[i]) == 0)
      continue;
    for (int n = 0; n < result_count(ops.at[i]); n++) {
      const Item *item = map_get(&c.items, result(twins.at[i], n).ptr);
      MlirValue value = result(ops.at[i], n);
      if (item && holds_tensor(*item))
        refine_value(b, value, refined_type(b, type_of(value), item->tensor, r->parts),
                     r->may_change_results);
    }
  }
  if (c.items.count > 0)
    update_function_type(b, r->function);
}

static void refine(Builder *b, MlirOperation root, unsigned parts) {
  Ops functions = functions_in(b, root);
  bool failed = false;
  for (int i = 0; i < functions.count; i++) {
    MlirOperation function = functions.at[i];
    // A pass on one function may not look at the others, which other threads may be changing.
    bool may_change_results = function.ptr != root.ptr && !has_callers(b, function);
    Refinement refinement = {function, mlirOperationClone(function), may_change_results, parts};
    failed |= !attempt(b, refine_function, &refinement);
    mlirOperationDestroy(refinement.copy);
  }
  if (failed)
    give_up(b);
}

void refine_types(Builder *b, MlirOperation root) { refine(b, root, SHAPES | DTYPES); }
void refine_shapes(Builder *b, MlirOperation root) { refine(b, root, SHAPES); }
void refine_dtypes(Builder *b, MlirOperation root) { refine(b, root, DTYPES); }
