// One rule for each op that makes a tensor, giving its sizes in terms of its operands.
#include "Analysis/Sizes.h"
#include "Analysis/Structured.h"
#include "Support/Scalar.h"

static Values fill_in(Builder *b, MlirValue tensor, Values dynamic) {
  Ints shape = shape_of(b, tensor);
  Values sizes = {0};
  for (int i = 0, next = 0; i < shape.count; i++)
    PUSH(b, sizes, shape.at[i] == DYNAMIC ? dynamic.at[next++] : s_index(b, shape.at[i]));
  return sizes;
}

static Values listed(Builder *b, Map *known, MlirOperation op, MlirValue tensor) {
  (void)known;
  return fill_in(b, tensor, operands_from(b, op, op_is(op, "tensor.splat")));
}

static Values of_source(Builder *b, Map *known, MlirOperation op, MlirValue tensor) {
  (void)tensor;
  return sizes_of(b, known, operand(op, 0));
}

static Values of_destination(Builder *b, Map *known, MlirOperation op, MlirValue tensor) {
  int first = op_is(op, "linalg.generic") ? operand_count(op) - result_count(op) : 1;
  return sizes_of(b, known, operand(op, first + (int)mlirOpResultGetResultNumber(tensor)));
}

static Values expanded(Builder *b, Map *known, MlirOperation op, MlirValue tensor) {
  (void)known, (void)tensor;
  return mixed_values(b, op, "static_output_shape", operands_from(b, op, 1));
}

static Values collapsed(Builder *b, Map *known, MlirOperation op, MlirValue tensor) {
  Values source = sizes_of(b, known, operand(op, 0));
  Values sizes = {0};
  for (int dim = 0; dim < rank_of(tensor); dim++) {
    Ints group = reassociation_group(b, op, dim);
    MlirValue product = source.at[group.at[0]];
    for (int i = 1; i < group.count; i++)
      product = s_mul(b, product, source.at[group.at[i]]);
    PUSH(b, sizes, product);
  }
  return sizes;
}

static Values sliced(Builder *b, Map *known, MlirOperation op, MlirValue tensor) {
  (void)known;
  Values all = mixed_values(b, op, "static_sizes", operand_segment(b, op, 2));
  Ints kept = kept_dims(b, op, tensor);
  Values sizes = {0};
  for (int i = 0; i < kept.count; i++)
    PUSH(b, sizes, all.at[kept.at[i]]);
  return sizes;
}

static Values padded(Builder *b, Map *known, MlirOperation op, MlirValue tensor) {
  Values source = sizes_of(b, known, operand(op, 0));
  Values low = mixed_values(b, op, "static_low", operand_segment(b, op, 1));
  Values high = mixed_values(b, op, "static_high", operand_segment(b, op, 2));
  Values sizes = {0};
  for (int dim = 0; dim < rank_of(tensor); dim++)
    PUSH(b, sizes, s_add(b, source.at[dim], s_add(b, low.at[dim], high.at[dim])));
  return sizes;
}

static Values concatenated(Builder *b, Map *known, MlirOperation op, MlirValue tensor) {
  (void)tensor;
  int64_t dim = attr_int(get_attr(op, "dim"));
  Values sizes = COPY(b, sizes_of(b, known, operand(op, 0)));
  for (int i = 1; i < operand_count(op); i++)
    sizes.at[dim] = s_add(b, sizes.at[dim], sizes_of(b, known, operand(op, i)).at[dim]);
  return sizes;
}

static Values queried(Builder *b, Map *known, MlirOperation op, MlirValue tensor) {
  (void)known, (void)op;
  Ints shape = shape_of(b, tensor);
  Values dynamic = {0};
  for (int dim = 0; dim < shape.count; dim++)
    if (shape.at[dim] == DYNAMIC) {
      MlirValue position = s_index(b, dim);
      PUSH(b, dynamic, build_value(b, "tensor.dim", index_type(b), VALUES(tensor, position)));
    }
  return fill_in(b, tensor, dynamic);
}

typedef Values SizeRule(Builder *b, Map *known, MlirOperation op, MlirValue tensor);

static const struct {
  const char *ops;
  SizeRule *rule;
} rules[] = {
    {"linalg.generic linalg.pack linalg.unpack tensor.insert_slice", .rule = of_destination},
    {"tensor.cast", .rule = of_source},
    {"tensor.collapse_shape", .rule = collapsed},
    {"tensor.concat", .rule = concatenated},
    {"tensor.empty tensor.generate tensor.splat", .rule = listed},
    {"tensor.expand_shape", .rule = expanded},
    {"tensor.extract_slice", .rule = sliced},
    {"tensor.pad", .rule = padded},
};

static Cursor move_to_definition(Builder *b, MlirValue value, bool after) {
  MlirOperation op = definer(value);
  if (!op.ptr)
    return move_to_start(b, mlirBlockArgumentGetOwner(value));
  Cursor saved = b->cursor;
  b->cursor = (Cursor){mlirOperationGetBlock(op), after ? mlirOperationGetNextInBlock(op) : op};
  return saved;
}

static Values remember(Builder *b, Map *known, MlirValue tensor, Values sizes) {
  Values *entry = NEW(b, Values, 1);
  *entry = (Values){sizes.at, sizes.count, 0};
  map_put(b, known, tensor.ptr, entry);
  return *entry;
}

void set_dynamic_sizes(Builder *b, Map *known, MlirValue tensor, Values dynamic) {
  Cursor saved = move_to_definition(b, tensor, false);
  remember(b, known, tensor, fill_in(b, tensor, dynamic));
  b->cursor = saved;
}

Values sizes_of(Builder *b, Map *known, MlirValue tensor) {
  const Values *entry = map_get(known, tensor.ptr);
  if (entry)
    return *entry;
  if (!is_tensor(tensor))
    fail(b, "cannot compile a value of type %s", type_text(b, type_of(tensor)));
  MlirOperation op = definer(tensor);
  SizeRule *rule = queried;
  for (int i = 0; i < COUNT(rules) && !has_static_shape(tensor); i++)
    if (is_listed(op, rules[i].ops))
      rule = rules[i].rule;

  Cursor saved = move_to_definition(b, tensor, rule == queried && !has_static_shape(tensor));
  Values found = rule(b, known, op, tensor);
  Ints shape = shape_of(b, tensor);
  Values sizes = {0};
  for (int dim = 0; dim < shape.count; dim++) {
    bool is_refined = rule != queried && shape.at[dim] != DYNAMIC;
    PUSH(b, sizes, is_refined ? s_index(b, shape.at[dim]) : found.at[dim]);
  }
  b->cursor = saved;
  return remember(b, known, tensor, sizes);
}

Values dynamic_sizes_of(Builder *b, Map *known, MlirValue tensor) {
  Ints shape = shape_of(b, tensor);
  Values dynamic = {0};
  for (int dim = 0; dim < shape.count; dim++)
    if (shape.at[dim] == DYNAMIC)
      PUSH(b, dynamic, sizes_of(b, known, tensor).at[dim]);
  return dynamic;
}

void resolve_dim(Builder *b, Map *known, MlirOperation op) {
  move_before(b, op);
  Values sizes = sizes_of(b, known, operand(op, 0));
  MlirValue size = s_index(b, 0);
  for (int dim = 0; dim < sizes.count; dim++) {
    MlirValue is_asked = s_compare(b, EQ, operand(op, 1), s_index(b, dim));
    size = s_select(b, is_asked, sizes.at[dim], size);
  }
  mlirValueReplaceAllUsesOfWith(result(op, 0), size);
}

bool are_equal_sizes(MlirValue x, MlirValue y) {
  int64_t left = 0;
  int64_t right = 0;
  return same_value(x, y) || (constant_int(x, &left) && constant_int(y, &right) && left == right);
}
