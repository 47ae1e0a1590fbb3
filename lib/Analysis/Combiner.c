// Recognises a combiner in a reduction's body.
#include "Analysis/Combiner.h"
#include "Support/Scalar.h"

#include <math.h>
#include <mlir-c/BuiltinTypes.h>
#include <string.h>

static const Combiner combiners[] = {
    {"arith.addf", .vector_kind = "add", .identity = ZERO},
    {"arith.addi", .vector_kind = "add", .identity = ZERO},
    {"arith.mulf", .vector_kind = "mul", .identity = ONE},
    {"arith.muli", .vector_kind = "mul", .identity = ONE},
    {"arith.maximumf", .vector_kind = "maximumf", .identity = LOWEST},
    {"arith.minimumf", .vector_kind = "minimumf", .identity = HIGHEST},
    {"arith.maxsi", .vector_kind = "maxsi", .identity = LOWEST},
    {"arith.minsi", .vector_kind = "minsi", .identity = HIGHEST},
    {"arith.maxui", .vector_kind = "maxui", .identity = ZERO},
    {"arith.minui", .vector_kind = "minui", .identity = ALL_ONES},
    {"arith.andi", .vector_kind = "and", .identity = ALL_ONES},
    {"arith.ori", .vector_kind = "or", .identity = ZERO},
    {"arith.xori", .vector_kind = "xor", .identity = ZERO},
    {"complex.add", .identity = ZERO}, // never in vectors
};

const Combiner *combiner_named(const char *op) {
  for (int i = 0; i < COUNT(combiners); i++)
    if (strcmp(op, combiners[i].op) == 0)
      return &combiners[i];
  return NULL;
}

const Combiner *find_combiner(Builder *b, const Generic *g, MlirOperation *combining) {
  if (result_count(g->op) != 1)
    return NULL;
  MlirValue acc = mlirBlockGetArgument(g->body, g->inputs);
  MlirOperation op = definer(operand(mlirBlockGetTerminator(g->body), 0));
  Ops users = users_of(b, acc);
  if (users.count != 1 || users.at[0].ptr != op.ptr || users_of(b, result(op, 0)).count != 1)
    return NULL;
  bool rounds_each_step =
      is_half(type_of(acc)) && (op_is(op, "arith.addf") || op_is(op, "arith.mulf"));
  const Combiner *combiner = rounds_each_step ? NULL : combiner_named(op_name(op));
  if (combiner)
    *combining = op;
  return combiner;
}

MlirValue identity_of(Builder *b, const Combiner *combiner, MlirType type) {
  if (is_complex(type)) {
    MlirValue part = identity_of(b, combiner, mlirComplexTypeGetElementType(type));
    return build_value(b, "complex.create", type, VALUES(part, part));
  }
  if (is_float(type)) {
    const double reals[] = {[ZERO] = -0.0, [ONE] = 1, [LOWEST] = -INFINITY, [HIGHEST] = INFINITY};
    return s_float(b, type, reals[combiner->identity]);
  }
  int64_t highest = (int64_t)((UINT64_C(1) << (bit_width(type) - 1)) - 1);
  const int64_t integers[] = {
      [ONE] = 1, [ALL_ONES] = -1, [LOWEST] = -highest - 1, [HIGHEST] = highest};
  return s_int(b, type, integers[combiner->identity]);
}
