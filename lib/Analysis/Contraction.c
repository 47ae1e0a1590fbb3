// Sorts the loops of a multiply-and-add by the operands that use them.
#include "Analysis/Contraction.h"

static bool has_plain_right_operand(const Generic *g) {
  for (int dim = 0; dim < rank_of(g->operands.at[1]); dim++)
    if (loop_at(g, 1, dim) < 0 || dim_with(g, 1, loop_at(g, 1, dim)) != dim)
      return false;
  for (int loop = 0; loop < g->loops; loop++)
    if (g->is_reduction[loop] && !uses_loop(g, 1, loop))
      return false;
  return true;
}

bool match_contraction(Builder *b, const Generic *g, Contraction *c) {
  MlirType acc = element_of(g->operands.at[g->inputs]);
  if (!multiplies_and_adds(g) || !is_tensor(g->operands.at[0]) || is_half(acc) ||
      !has_plain_right_operand(g))
    return false;
  *c = (Contraction){.column = -1};
  for (int loop = 0; loop < g->loops; loop++)
    if (!g->is_reduction[loop] && uses_loop(g, 1, loop) && !uses_loop(g, 0, loop) &&
        static_extent(b, g, loop) != 1)
      c->column = loop;
  for (int dim = 0; dim < rank_of(g->operands.at[2]); dim++) {
    int loop = loop_at(g, 2, dim);
    if (loop >= 0 && loop != c->column)
      PUSH(b, *(uses_loop(g, 1, loop) ? &c->batch : &c->rows), loop);
  }
  for (int is_plain = 0; is_plain < 2; is_plain++)
    for (int loop = 0; loop < g->loops; loop++)
      if (g->is_reduction[loop] && (dim_with(g, 0, loop) >= 0) == is_plain)
        PUSH(b, c->depth, loop);
  return true;
}
