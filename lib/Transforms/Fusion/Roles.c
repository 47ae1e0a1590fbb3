// Carries each role forward from an op to its users.
#include "Transforms/Fusion/Roles.h"
#include "Dialect/Tallow/Attributes.h"

static int sized_rank(Builder *b, MlirValue tensor) {
  Ints shape = shape_of(b, tensor);
  int rank = 0;
  for (int dim = 0; dim < shape.count; dim++)
    rank += shape.at[dim] != 1;
  return rank;
}

static bool is_normalized(Builder *b, Roles *r, MlirOperation op) {
  int rank = sized_rank(b, result(op, 0));
  bool has_statistic = false;
  bool has_normalized = false;
  bool has_other_data = false;
  for (int i = 0; i < operand_count(op); i++) {
    MlirOperation source = definer(operand(op, i));
    if (!is_tensor(operand(op, i)) || op_is(source, "tensor.empty"))
      continue;
    if (sized_rank(b, operand(op, i)) < rank)
      has_statistic |= source.ptr && map_get(&r->statistics, source.ptr);
    else if (source.ptr && map_get(&r->normalized, source.ptr))
      has_normalized = true;
    else
      has_other_data = true;
  }
  return (has_statistic && !get_attr(op, ATTR_DECODE).ptr) || (has_normalized && !has_other_data);
}

static void find_statistics(Builder *b, Roles *r, Ops ops, const OpKind *kinds) {
  for (int i = 0; i < ops.count; i++) {
    bool is_statistic = kinds[i] == REDUCTION;
    for (int j = 0; (kinds[i] == VIEW || kinds[i] == ELEMENTWISE) && j < operand_count(ops.at[i]);
         j++) {
      MlirOperation source = definer(operand(ops.at[i], j));
      is_statistic |= source.ptr && map_get(&r->statistics, source.ptr) &&
                      sized_rank(b, result(source, 0)) == sized_rank(b, result(ops.at[i], 0));
    }
    if (is_statistic)
      map_put(b, &r->statistics, ops.at[i].ptr, ops.at[i].ptr);
    else if (kinds[i] == ELEMENTWISE && is_normalized(b, r, ops.at[i]))
      map_put(b, &r->normalized, ops.at[i].ptr, ops.at[i].ptr);
  }
}

static void find_epilogues(Builder *b, Roles *r, Ops ops, const OpKind *kinds) {
  for (int i = 0; i < ops.count; i++) {
    bool follows = kinds[i] == CONTRACTION;
    for (int j = 0; op_is(ops.at[i], "linalg.generic") && kinds[i] == ELEMENTWISE &&
                    j < operand_count(ops.at[i]);
         j++)
      follows |= definer(operand(ops.at[i], j)).ptr &&
                 map_get(&r->epilogues, definer(operand(ops.at[i], j)).ptr);
    if (follows && !map_get(&r->normalized, ops.at[i].ptr))
      map_put(b, &r->epilogues, ops.at[i].ptr, ops.at[i].ptr);
  }
}

Roles find_roles(Builder *b, Ops ops, const OpKind *kinds) {
  Roles roles = {0};
  find_statistics(b, &roles, ops, kinds);
  find_epilogues(b, &roles, ops, kinds);
  return roles;
}
