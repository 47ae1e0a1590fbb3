// Cancels the linalg.pack ahead of a SpMM with the linalg.unpack behind earlier ones.
// What lies between them, such as a bias and an activation, is computed on the panels instead.
#include "Analysis/Dataflow.h"
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Transforms/DataTiling/Rules.h"
#include "Transforms/Sparse/Spmm.h"

enum { MAX_OPS_BETWEEN = 64 };
enum { FEATURE_LOOP = 1 }; // of an op on panels

// Each tensor on the way has one dim of features, and its other dims count the tokens in row-major
// order.
typedef struct {
  DataTiler *p;
  MlirValue packed; // which every one of them becomes as large as
  Map panels[2];    // of those seen so far, by whether their features come first
  int ops;
} Canceller;

// The lanes past the last token hold any value, so nothing may trap or depend on its position.
static bool is_lanewise(Builder *b, const Generic *g) {
  if (may_trap(b, g->op) || only_listed(b, ops_in(b, g->body), "linalg.index").count)
    return false;
  return !g->reductions && result_count(g->op) == 1 && rank_of(result(g->op, 0)) == g->loops &&
         !is_used(mlirBlockGetArgument(g->body, g->inputs));
}

static MlirValue in_panels(Canceller *c, MlirValue tensor, int features);

// Replaces an input by its panels, unless it is the same for all tokens. `loops` are the new op's.
static bool convert_input(Canceller *c, const Generic *g, int position, int features,
                          MlirValue *input, Ints *loops) {
  Builder *b = c->p->b;
  int feature = loop_at(g, g->inputs, features);
  Ints shape = shape_of(b, *input);
  bool is_shared = true;
  bool has_all_tokens = shape.count == g->loops && dim_with(g, position, feature) >= 0;
  // `token` goes through the result's dims of tokens, which the input's have to match in order.
  for (int dim = 0, token = 0; dim < shape.count; dim++) {
    int loop = loop_at(g, position, dim);
    PUSH(b, *loops, loop == feature ? FEATURE_LOOP : -1);
    if (loop == feature)
      continue;
    token += token == features;
    is_shared &= shape.at[dim] == 1 && loop < 0;
    has_all_tokens &= token < g->loops && loop == loop_at(g, g->inputs, token);
    token++;
  }
  if (is_shared || !has_all_tokens)
    return is_shared;
  *loops = COPY(b, INTS(0, 1, 2));
  *input = in_panels(c, *input, dim_with(g, position, feature));
  return input->ptr != NULL;
}

static MlirValue generic_in_panels(Canceller *c, MlirOperation op, int features) {
  Builder *b = c->p->b;
  Generic g = read_generic(b, op);
  if (!is_lanewise(b, &g))
    return (MlirValue){0};
  Values inputs = {operands_of(b, op).at, g.inputs};
  Ints *loops = NEW(b, Ints, g.inputs);
  for (int i = 0; i < g.inputs; i++)
    if (!convert_input(c, &g, i, features, &inputs.at[i], &loops[i]))
      return (MlirValue){0};
  Generator copy = begin_generator(b, sizes_of(b, &c->p->sizes, c->packed),
                                   element_of(result(op, 0)), inputs, loops);
  return end_generate(b, &copy, clone_block(b, g.body, copy.in).at[0]);
}

// The source's dim of features, if the reshape leaves that dim alone. Else -1.
static int through_reshape(Builder *b, MlirOperation op, int features) {
  bool expands = op_is(op, "tensor.expand_shape");
  for (int narrow = 0; narrow < rank_of(expands ? operand(op, 0) : result(op, 0)); narrow++) {
    Ints group = reassociation_group(b, op, narrow);
    if (group.count == 1 && (expands ? group.at[0] : narrow) == features)
      return expands ? narrow : (int)group.at[0];
  }
  return -1;
}

static MlirValue convert(Canceller *c, MlirValue tensor, int features) {
  Builder *b = c->p->b;
  MlirOperation op = definer(tensor);
  if (op_is(op, "linalg.unpack") && unpanelled_feature_dim(b, op) == features &&
      shape_of(b, operand(op, 0)).at[2] == shape_of(b, c->packed).at[2])
    return operand(op, 0);
  if (op_is(op, "tensor.cast"))
    return in_panels(c, operand(op, 0), features);
  if (op_is(op, "tensor.expand_shape") || op_is(op, "tensor.collapse_shape"))
    return in_panels(c, operand(op, 0), through_reshape(b, op, features));
  return op_is(op, "linalg.generic") ? generic_in_panels(c, op, features) : (MlirValue){0};
}

// Null if it cannot be had without a pack. What has been built for it by then is left unused.
static MlirValue in_panels(Canceller *c, MlirValue tensor, int features) {
  if (!is_tensor(tensor) || (features != 0 && features != rank_of(tensor) - 1))
    return (MlirValue){0};
  Map *known = &c->panels[features == 0];
  MlirValue panels = map_get_value(known, tensor);
  if (!panels.ptr && c->ops++ < MAX_OPS_BETWEEN) {
    panels = convert(c, tensor, features);
    map_put(c->p->b, known, tensor.ptr, panels.ptr);
  }
  return panels;
}

bool cancel_token_panels(DataTiler *p, MlirOperation op) {
  Builder *b = p->b;
  if (!is_spmm(op))
    return false;
  Canceller c = {p, read_spmm(b, op).dense};
  MlirOperation pack = definer(c.packed);
  if (!op_is(pack, "linalg.pack") || unpanelled_feature_dim(b, pack) < 0)
    return false;
  move_before(b, pack);
  MlirValue panels = in_panels(&c, operand(pack, 0), unpanelled_feature_dim(b, pack));
  Ops body = ops_under(b, op);
  for (int i = 0; i < body.count && panels.ptr; i++)
    if (op_is(body.at[i], "tensor.extract") && same_value(operand(body.at[i], 0), c.packed))
      mlirOperationSetOperand(body.at[i], 0, panels);
  return panels.ptr != NULL;
}
