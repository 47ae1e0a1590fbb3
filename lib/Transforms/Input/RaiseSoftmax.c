// Finds a softmax over the last dim in the ops that it was taken apart into, and builds it anew.
//
// It follows scalars from body to body, so it does not matter how the steps are grouped into ops,
// or whether a row's maximum and sum keep their dim, are reshaped or are broadcast.
#include "Analysis/Generate.h"
#include "Analysis/Structured.h"
#include "Dialect/Tallow/Attributes.h"
#include "Transforms/Input/Input.h"

#include <float.h>
#include <math.h>
#include <mlir-c/BuiltinAttributes.h>
#include <mlir-c/BuiltinTypes.h>

// What a scalar stands for, in a body whose loops are those of the softmax's input.
typedef enum {
  ELEMENT,  // one element
  ROW,      // something that all of a row shares
  ROW_ALONE // the same, in a body that lacks the loop along the row
} Scope;

typedef struct {
  MlirValue value;
  Scope scope;
} Scalar;

// Whether the operand has the shape of the loops, and is indexed by them in order.
static bool is_in_order(Builder *b, const Generic *g, int position) {
  Ints shape = shape_of(b, g->operands.at[position]);
  for (int dim = 0; dim < shape.count && shape.count == g->loops; dim++)
    if (loop_at(g, position, dim) != dim && (shape.at[dim] != 1 || static_extent(b, g, dim) != 1))
      return false;
  return shape.count == g->loops;
}

// If the scalar is a body's argument that reads a tensor in order: that tensor, before any reshape.
static MlirValue source_of(Builder *b, Scalar *s) {
  MlirOperation owner = mlirBlockGetParentOperation(block_of(s->value));
  if (definer(s->value).ptr || !op_is(owner, "linalg.generic"))
    return (MlirValue){0};
  Generic g = read_generic(b, owner);
  int position = (int)mlirBlockArgumentGetArgNumber(s->value);
  MlirValue tensor = g.operands.at[position];
  if (position >= g.inputs || !is_tensor(tensor))
    return (MlirValue){0};
  if (s->scope == ROW && g.loops && spans_loops(b, &g, position, g.loops - 1))
    s->scope = ROW_ALONE;
  else if (s->scope == ROW_ALONE ? !spans_loops(b, &g, position, g.loops)
                                 : !is_in_order(b, &g, position))
    return (MlirValue){0};
  while (s->scope == ROW_ALONE ? is_reshape(definer(tensor))
                               : op_is(definer(tensor), "tensor.cast"))
    tensor = operand(definer(tensor), 0);
  return tensor;
}

static MlirValue yielded_by(const Generic *g) {
  return operand(mlirBlockGetTerminator(g->body), 0);
}

static bool read_producer(Builder *b, MlirValue tensor, int reductions, Generic *g) {
  if (!tensor.ptr || !op_is(definer(tensor), "linalg.generic") ||
      result_count(definer(tensor)) != 1)
    return false;
  *g = read_generic(b, definer(tensor));
  return g->reductions == reductions && (!reductions || g->is_reduction[g->loops - 1]) &&
         spans_loops(b, g, g->inputs, g->loops - reductions);
}

// Goes back through elementwise ops, to the body that computes the scalar.
static Scalar trace(Builder *b, Scalar s) {
  Generic g;
  for (Scalar next = s; read_producer(b, source_of(b, &next), 0, &g) &&
                        (next.scope == ROW_ALONE || is_in_order(b, &g, g.inputs));
       next = s)
    s = (Scalar){yielded_by(&g), next.scope};
  return s;
}

// Whether the scalar comes from one of these ops. If so `parts` gets that op's operands.
static bool is_step(Builder *b, Scalar s, const char *ops, Scalar parts[3]) {
  s = trace(b, s);
  MlirOperation op = definer(s.value);
  if (!op.ptr || !is_listed(op, ops))
    return false;
  for (int i = 0; i < operand_count(op); i++)
    parts[i] = (Scalar){operand(op, i), s.scope};
  return true;
}

static Scalar per_row(Scalar s) { return (Scalar){s.value, ROW}; }

// The one number that a scalar, or all of a tensor, holds; or NaN.
static double number_in(Builder *b, MlirValue value) {
  MlirOperation op = definer(value);
  MlirOperation owner = mlirBlockGetParentOperation(block_of(value));
  if (!op.ptr) {
    int position = (int)mlirBlockArgumentGetArgNumber(value);
    return op_is(owner, "linalg.generic") && position < read_generic(b, owner).inputs
               ? number_in(b, operand(owner, position))
               : NAN;
  }
  if (is_reshape(op) || is_listed(op, "arith.extf tensor.splat"))
    return number_in(b, operand(op, 0));
  if (op_is(op, "linalg.generic") && result_count(op) == 1 && !read_generic(b, op).reductions)
    return number_in(b, operand(mlirBlockGetTerminator(body_of(op)), 0));
  MlirAttribute number = op_is(op, "arith.constant") ? get_attr(op, "value") : (MlirAttribute){0};
  if (number.ptr && mlirAttributeIsADenseElements(number) && mlirDenseElementsAttrIsSplat(number))
    number = mlirDenseElementsAttrGetSplatValue(number);
  if (number.ptr && mlirAttributeIsABool(number))
    return mlirBoolAttrGetValue(number);
  return number.ptr && mlirAttributeIsAFloat(number) ? mlirFloatAttrGetValueDouble(number) : NAN;
}

// Whether the scalar is a reduction of each row by one of these ops. If so it gives the term.
static bool is_reduced(Builder *b, Scalar s, const char *ops, double *initial, Scalar *term) {
  Generic g;
  s = trace(b, s);
  if (!read_producer(b, source_of(b, &s), 1, &g) || s.scope != ROW_ALONE)
    return false;
  MlirOperation step = definer(yielded_by(&g));
  MlirValue accumulator = mlirBlockGetArgument(g.body, g.inputs);
  if (!step.ptr || !is_listed(step, ops) || users_of(b, accumulator).count != 1 ||
      users_of(b, accumulator).at[0].ptr != step.ptr)
    return false;
  *initial = number_in(b, g.operands.at[g.inputs]);
  *term = (Scalar){operand(step, same_value(operand(step, 0), accumulator)), ELEMENT};
  return true;
}

static bool is_element_of(Builder *b, Scalar s, MlirValue x) {
  return same_value(source_of(b, &s), x);
}

static bool is_equality(Builder *b, Scalar s, double number, Scalar *other) {
  enum { ORDERED_EQUAL = 1 };
  Scalar parts[3];
  if (!is_step(b, s, "arith.cmpf", parts) || number_in(b, parts[1].value) != number ||
      attr_int(get_attr(definer(trace(b, s).value), "predicate")) != ORDERED_EQUAL)
    return false;
  *other = parts[0];
  return true;
}

// Takes `s == from ? to : s` off a scalar, and says whether it was there.
static bool strip_replacement(Builder *b, Scalar *s, double from, double to) {
  Scalar parts[3];
  Scalar compared;
  if (!is_step(b, *s, "arith.select", parts) || number_in(b, parts[1].value) != to ||
      !is_equality(b, parts[0], from, &compared) || !same_value(compared.value, parts[2].value))
    return false;
  *s = parts[2];
  return true;
}

typedef struct {
  MlirValue input;
  bool masked_rows_give_zero;
} Match;

// exp(x - max(x)). A maximum that starts from the lowest finite number gives the same softmax.
static bool match_weight(Builder *b, Scalar s, Match *m) {
  Scalar parts[3];
  if (!is_step(b, s, "math.exp", parts) || !is_step(b, parts[0], "arith.subf", parts))
    return false;
  m->input = source_of(b, &parts[0]);
  Scalar max = per_row(parts[1]);
  m->masked_rows_give_zero = strip_replacement(b, &max, -INFINITY, 0);
  double initial = 0;
  Scalar term;
  if (!m->input.ptr || !is_reduced(b, max, "arith.maximumf arith.maxnumf", &initial, &term))
    return false;
  enum { LOWEST_F16 = -65504 };
  MlirType type = type_of(term.value);
  double lowest = bit_width(type) == 64   ? -DBL_MAX
                  : mlirTypeIsAF16(type)  ? LOWEST_F16
                  : mlirTypeIsABF16(type) ? -0x1.fep127
                                          : -FLT_MAX;
  return initial <= lowest && is_element_of(b, term, m->input);
}

// weight / sum(weight), or weight * (1 / sum(weight)).
static bool match_quotient(Builder *b, Scalar s, Match *m) {
  Scalar parts[3];
  Scalar inverse[3];
  Scalar sum;
  if (is_step(b, s, "arith.divf", parts))
    sum = per_row(parts[1]);
  else if (is_step(b, s, "arith.mulf", parts) &&
           is_step(b, per_row(parts[1]), "arith.divf", inverse) &&
           number_in(b, inverse[0].value) == 1)
    sum = inverse[1];
  else
    return false;
  bool guards_sum = strip_replacement(b, &sum, 0, 1);
  double initial = 0;
  Scalar term;
  Match summed;
  return match_weight(b, parts[0], m) && is_reduced(b, sum, "arith.addf", &initial, &term) &&
         initial == 0 && match_weight(b, term, &summed) && same_value(summed.input, m->input) &&
         summed.masked_rows_give_zero == guards_sum && m->masked_rows_give_zero == guards_sum;
}

// all(x == -inf) ? 0 : softmax(x), which is how PyTorch takes its safe softmax apart.
static bool match_safe_softmax(Builder *b, Scalar s, Match *m) {
  Scalar parts[3];
  double initial = 0;
  Scalar term;
  if (!is_step(b, s, "arith.select", parts) || number_in(b, parts[1].value) != 0 ||
      !is_reduced(b, per_row(parts[0]), "arith.andi", &initial, &term) || initial != 1 ||
      !match_quotient(b, parts[2], m) || !is_equality(b, term, -INFINITY, &term))
    return false;
  m->masked_rows_give_zero = true;
  return is_element_of(b, term, m->input) ||
         (is_step(b, term, "arith.extf", parts) && is_element_of(b, parts[0], m->input));
}

bool raise_softmax(Builder *b, MlirOperation generic) {
  MlirOperation last = definer(operand(mlirBlockGetTerminator(body_of(generic)), 0));
  Generic g;
  if (!last.ptr || !is_listed(last, "arith.divf arith.mulf arith.select") ||
      get_attr(generic, ATTR_SOFTMAX).ptr || !read_producer(b, result(generic, 0), 0, &g) ||
      !is_in_order(b, &g, g.inputs))
    return false;
  Match m;
  const Scalar s = {yielded_by(&g), ELEMENT};
  if (!match_safe_softmax(b, s, &m) && !match_quotient(b, s, &m))
    return false;
  MlirValue softmax = build_softmax(b, m.input, rank_of(m.input) - 1, m.masked_rows_give_zero);
  mlirValueReplaceAllUsesOfWith(result(generic, 0),
                                cast_to_type(b, softmax, type_of(result(generic, 0))));
  return true;
}
