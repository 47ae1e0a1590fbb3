// Recovers which dynamic sizes are equal. torch-mlir computes each anew, in case it is -1 or is
// broadcast, so that its reshapes and expansions hide what they do to each dim.
#include "Analysis/Generate.h"
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Support/Scalar.h"
#include "Transforms/Input/Input.h"
#include "Transforms/Input/Monomial.h"

#include <mlir-c/BuiltinTypes.h>

typedef LIST(Monomial) Monomials;

static bool is_size_or_condition(MlirValue value) {
  MlirType type = type_of(value);
  return mlirTypeIsAIndex(type) ||
         (mlirTypeIsAInteger(type) && (bit_width(type) == 64 || bit_width(type) == 1));
}

static Monomials monomials_of(Builder *b, SizeFacts *facts, Values sizes) {
  Monomials all = {0};
  for (int i = 0; i < sizes.count; i++)
    PUSH(b, all, monomial_of(b, facts, sizes.at[i]));
  return all;
}

//===- Reshapes -------------------------------------------------------------------------------===//

// The dims of two shapes, cut into groups that have equal products.
typedef struct {
  Attributes groups[2];
  Ints between; // the static size of each of the first shape's groups, or DYNAMIC
} Regrouping;

static bool is_one(Monomial x) { return same_monomial(x, (Monomial){1}); }

static bool is_smaller(Monomial x, Monomial y) {
  return x.factors.count != y.factors.count ? x.factors.count < y.factors.count
                                            : x.coefficient < y.coefficient;
}

static bool regroup(Builder *b, SizeFacts *facts, const Monomials *shapes, Regrouping *r) {
  int next[2] = {0};
  while (next[0] < shapes[0].count || next[1] < shapes[1].count) {
    Attributes dims[2] = {0};
    Monomial products[2] = {{1}, {1}};
    while (!dims[0].count || !dims[1].count || !same_monomial(products[0], products[1])) {
      int side = dims[0].count && (!dims[1].count || is_smaller(products[1], products[0]));
      if (next[side] == shapes[side].count ||
          !multiply_monomials(b, facts, &products[side], shapes[side].at[next[side]]))
        return false;
      PUSH(b, dims[side], int_attr(b, 64, next[side]++));
    }
    for (int side = 0; side < 2; side++) {
      while (next[side] < shapes[side].count && is_one(shapes[side].at[next[side]]))
        PUSH(b, dims[side], int_attr(b, 64, next[side]++));
      PUSH(b, r->groups[side], array_attr(b, dims[side]));
    }
    PUSH(b, r->between, products[0].factors.count ? DYNAMIC : products[0].coefficient);
  }
  return true;
}

static MlirType type_with_sizes(Builder *b, Monomials sizes, MlirType element) {
  Ints shape = {0};
  for (int dim = 0; dim < sizes.count; dim++)
    PUSH(b, shape, sizes.at[dim].factors.count ? DYNAMIC : sizes.at[dim].coefficient);
  return tensor_type(shape, element);
}

// Whether a type has the static sizes that are known, and no others.
static bool shows_sizes(Builder *b, MlirValue tensor, Monomials sizes) {
  Ints shape = shape_of(b, tensor);
  for (int dim = 0; dim < shape.count; dim++)
    if (sizes.at[dim].coefficient <= 0 ||
        (shape.at[dim] != DYNAMIC && !same_monomial(sizes.at[dim], (Monomial){shape.at[dim]})))
      return false;
  return true;
}

// A collapse and an expansion, which leave alone the dims that the two shapes share.
static MlirValue split_by_groups(Builder *b, SizeFacts *facts, MlirOperation reshape) {
  MlirValue tensor = operand(reshape, 0);
  MlirOperation list = definer(operand(reshape, 1));
  if (!op_is(list, "tensor.from_elements") || !is_tensor(tensor) ||
      !is_size_or_condition(operand(list, 0)))
    return (MlirValue){0};
  const Monomials shapes[] = {monomials_of(b, facts, sizes_of(b, &facts->sizes, tensor)),
                              monomials_of(b, facts, operands_of(b, list))};
  Regrouping r = {0};
  if (!shows_sizes(b, tensor, shapes[0]) || !shows_sizes(b, result(reshape, 0), shapes[1]) ||
      !regroup(b, facts, shapes, &r))
    return (MlirValue){0};
  MlirType element = element_of(tensor);
  tensor = cast_to_type(b, tensor, type_with_sizes(b, shapes[0], element));
  if (r.between.count < shapes[0].count)
    tensor = build_value_with(b, "tensor.collapse_shape", tensor_type(r.between, element),
                              VALUES(tensor), ATTRS({"reassociation", array_attr(b, r.groups[0])}));
  if (r.between.count == shapes[1].count)
    return tensor;
  Values operands = COPY(b, VALUES(tensor));
  for (int dim = 0; dim < shapes[1].count; dim++)
    if (shapes[1].at[dim].factors.count)
      PUSH(b, operands, build_monomial(b, shapes[1].at[dim], index_type(b)));
  MlirType type = type_with_sizes(b, shapes[1], element);
  return build_value_with(
      b, "tensor.expand_shape", type, operands,
      ATTRS({"reassociation", array_attr(b, r.groups[1])},
            {"static_output_shape", dense_i64_attr(b, shape_of_type(b, type))}));
}

//===- Expansions -----------------------------------------------------------------------------===//

// If the index is `size == 1 ? 0 : i`: that size.
static MlirValue broadcast_size(MlirValue index) {
  MlirOperation choice = definer(index);
  MlirOperation test =
      op_is(choice, "arith.select") ? definer(operand(choice, 0)) : (MlirOperation){0};
  int64_t one = 0;
  int64_t zero = 1;
  bool fits = op_is(test, "arith.cmpi") && attr_int(get_attr(test, "predicate")) == 0 &&
              constant_int(operand(test, 1), &one) && one == 1 &&
              constant_int(operand(choice, 1), &zero) && zero == 0;
  return fits ? operand(test, 0) : (MlirValue){0};
}

// The extraction that is all that a linalg.generic does, if that may be an expansion.
static MlirOperation expanding_read(Builder *b, MlirOperation op) {
  if (!op_is(op, "linalg.generic") || operand_count(op) != 1 || result_count(op) != 1)
    return (MlirOperation){0};
  MlirOperation read = definer(operand(mlirBlockGetTerminator(body_of(op)), 0));
  bool may_broadcast = false;
  for (int i = 1; op_is(read, "tensor.extract") && i < operand_count(read); i++)
    may_broadcast |= broadcast_size(operand(read, i)).ptr != NULL;
  return may_broadcast && !only_listed(b, ops_under(b, op), "cf.assert").count ? read
                                                                               : (MlirOperation){0};
}

// A broadcast by an indexing map, where each dim either is 1 or keeps its size.
static MlirValue expand_by_map(Builder *b, SizeFacts *facts, MlirOperation op, MlirOperation read) {
  Generic g = read_generic(b, op);
  MlirValue source = operand(read, 0);
  if (g.reductions || !mlirAffineMapIsIdentity(g.maps[0]) || block_of(source).ptr == g.body.ptr)
    return (MlirValue){0};
  Values sizes = sizes_of(b, &facts->sizes, result(op, 0));
  Monomials from = monomials_of(b, facts, sizes_of(b, &facts->sizes, source));
  Monomials to = monomials_of(b, facts, sizes);
  Ints loops = {0};
  bool is_copy = from.count == to.count;
  for (int dim = 0; dim < from.count; dim++) {
    MlirValue index = operand(read, 1 + dim);
    MlirValue size = broadcast_size(index);
    MlirOperation counter = definer(size.ptr ? operand(definer(index), 2) : index);
    int64_t loop = op_is(counter, "linalg.index") ? attr_int(get_attr(counter, "dim")) : -1;
    if (!is_one(from.at[dim]) &&
        (loop < 0 || !same_monomial(from.at[dim], to.at[loop]) ||
         (size.ptr && !same_monomial(from.at[dim], monomial_of(b, facts, size)))))
      return (MlirValue){0};
    PUSH(b, loops, is_one(from.at[dim]) ? -1 : loop);
    is_copy = is_copy && (is_one(from.at[dim]) ? is_one(to.at[dim]) : loop == dim);
  }
  if (is_copy)
    return source;
  Generator copy = begin_generator(b, sizes, element_of(source), VALUES(source), &loops);
  return end_generate(b, &copy, copy.in.at[0]);
}

//===- The walk -------------------------------------------------------------------------------===//

static bool hides_sizes(Builder *b, MlirOperation op) {
  return (op_is(op, "tensor.reshape") && is_tensor(result(op, 0)) &&
          !has_static_shape(result(op, 0))) ||
         expanding_read(b, op).ptr;
}

// What replaces the op's one result, or null.
static MlirValue simplified(Builder *b, SizeFacts *facts, MlirOperation op) {
  MlirValue value = result(op, 0);
  if (op_in_dialect(op, "arith") && !op_is(op, "arith.constant") && is_size_or_condition(value) &&
      is_size_or_condition(operand(op, 0))) {
    Monomial x = monomial_of(b, facts, value);
    bool is_itself = x.factors.count == 1 && same_value(x.factors.at[0], value);
    return is_itself ? (MlirValue){0} : build_monomial(b, x, type_of(value));
  }
  if (!hides_sizes(b, op))
    return (MlirValue){0};
  MlirValue tensor = op_is(op, "tensor.reshape")
                         ? split_by_groups(b, facts, op)
                         : expand_by_map(b, facts, op, expanding_read(b, op));
  return tensor.ptr ? cast_to_type(b, tensor, type_of(value)) : tensor;
}

// Gives an op the sizes that have been asserted so far.
static void update_operands(Builder *b, SizeFacts *facts, MlirOperation op) {
  for (int i = 0; i < operand_count(op); i++)
    if (mlirTypeIsAIndex(type_of(operand(op, i))))
      mlirOperationSetOperand(
          op, i, build_monomial(b, monomial_of(b, facts, operand(op, i)), index_type(b)));
}

bool simplify_sizes(Builder *b, MlirOperation function) {
  Ops ops = ops_in(b, body_of(function));
  bool is_needed = false;
  for (int i = 0; i < ops.count; i++)
    is_needed |= hides_sizes(b, ops.at[i]);
  SizeFacts facts = {0};
  Ops satisfied = {0};
  for (int i = 0; is_needed && i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    move_before(b, op);
    MlirOperation test = op_is(op, "cf.assert") ? definer(operand(op, 0)) : (MlirOperation){0};
    int64_t holds = 0;
    if (test.ptr && constant_int(operand(op, 0), &holds) && holds)
      PUSH(b, satisfied, op);
    else if (op_is(test, "arith.cmpi") && attr_int(get_attr(test, "predicate")) == 0 &&
             bit_width(type_of(operand(test, 0))) == 64)
      assume_equal(b, &facts, operand(test, 0), operand(test, 1));
    else if (op_is(op, "tensor.dim"))
      resolve_dim(b, &facts.sizes, op);
    else if (is_listed(op, "tensor.empty tensor.expand_shape tensor.extract_slice"))
      update_operands(b, &facts, op);
    MlirValue simpler = result_count(op) == 1 ? simplified(b, &facts, op) : (MlirValue){0};
    if (simpler.ptr)
      mlirValueReplaceAllUsesOfWith(result(op, 0), simpler);
  }
  for (int i = 0; i < satisfied.count; i++)
    mlirOperationDestroy(satisfied.at[i]);
  return is_needed;
}
