// Makes and reads the values of formulas, and writes the torch ops that compute them.
#include "Conversion/Decompose/Terms.h"
#include "Dialect/Torch/Ops.h"

#include <mlir-c/BuiltinAttributes.h>

Term int_term(int64_t number) { return (Term){{ITEM_INT, .size = fixed(number)}}; }
Term float_term(Expansion *e, double number) {
  return (Term){{ITEM_NUMBER, t_float(e->b, number)}};
}

Term bool_term(Expansion *e, bool truth) {
  return (Term){{ITEM_NUMBER, t_number(s_bool(e->b, truth), DTYPE_BOOL)}};
}

Term list_term(Expansion *e, Terms elements) {
  Term list = {{ITEM_LIST}, .elements = COPY(e->b, elements)};
  for (int i = 0; i < elements.count; i++)
    PUSH(e->b, list.item.items, elements.at[i].item);
  return list;
}

Term item_term(Expansion *e, Item item) {
  Term x = {item};
  for (int i = 0; item.kind == ITEM_LIST && i < item.items.count; i++)
    PUSH(e->b, x.elements, item_term(e, item.items.at[i]));
  return x;
}

//===- Reading ------------------------------------------------------------------------------===//

bool match_number(Term x, double *number) {
  if (x.item.kind == ITEM_NUMBER)
    return constant_float(x.item.tensor.value, number);
  *number = (double)x.item.size.constant;
  return x.item.kind == ITEM_INT && is_fixed(x.item.size);
}

static _Noreturn void refuse_unknown(const Expansion *e) {
  fail(e->b, "its dims, flags and modes must be known at compile time");
}

int64_t term_int(Expansion *e, Term x) {
  if (x.item.kind != ITEM_INT || !is_fixed(x.item.size))
    refuse_unknown(e);
  return x.item.size.constant;
}

bool term_truth(Expansion *e, Term x) {
  if (x.item.kind == ITEM_NONE || x.item.kind == ITEM_LIST)
    return x.elements.count > 0;
  double number = 0;
  if (!match_number(x, &number))
    refuse_unknown(e);
  return number != 0;
}

Tensor term_tensor(Expansion *e, Term x) {
  if (!is_tensor_term(x))
    fail(e->b, "a tensor that it needs is missing");
  return x.item.tensor;
}

Terms term_elements(Expansion *e, Term x) {
  if (x.item.kind != ITEM_LIST)
    fail(e->b, "a list that it needs is missing");
  return x.elements;
}

//===- Writing torch IR ---------------------------------------------------------------------===//

// The builder stays where the lowerings go, and only visits the output.
static MlirOperation write_op(const Expansion *e, OpSpec spec) {
  Cursor saved = move_to_end(e->b, e->output);
  MlirOperation op = build_op(e->b, spec);
  e->b->cursor = saved;
  return op;
}

static MlirValue write_constant(const Expansion *e, TorchKind kind, MlirAttribute value) {
  MlirType type = torch_type(e->b->context, kind);
  OpSpec spec = {constant_op_for(type), .results = TYPES(type), .attrs = ATTRS({"value", value})};
  return result(write_op(e, spec), 0);
}

static MlirType container_type(const Expansion *e, TorchKind kind, MlirType element) {
  return type_from_parts(e->b->context,
                         (TypeParts){kind, .contained_count = 1, .contained = &element});
}

static MlirValue write_list(Expansion *e, Terms elements, Parameter wanted) {
  MlirContext context = e->b->context;
  MlirType element =
      wanted.kind == TORCH_VTENSOR
          ? torch_tensor_type(context, TORCH_VTENSOR, (TensorInfo){.dtype = DTYPE_UNKNOWN})
          : torch_type(context, wanted.kind);
  if (wanted.has_optional_elements)
    element = container_type(e, TORCH_OPTIONAL, element);
  OpSpec spec = {"torch.prim.ListConstruct",
                 .results = TYPES(container_type(e, TORCH_LIST, element))};
  for (int i = 0; i < elements.count; i++)
    PUSH(e->b, spec.operands, term_value(e, elements.at[i], (Parameter){.kind = wanted.kind}));
  return result(write_op(e, spec), 0);
}

MlirValue term_value(Expansion *e, Term x, Parameter wanted) {
  Builder *b = e->b;
  double number = 0;
  if (x.item.kind == ITEM_NONE)
    return write_constant(e, TORCH_NONE, (MlirAttribute){0});
  if (x.item.kind == ITEM_LIST)
    return write_list(e, x.elements, wanted);
  if (x.item.kind == ITEM_TEXT && !x.value.ptr)
    return write_constant(e, wanted.kind, string_attr(b, x.item.text));
  if (!match_number(x, &number))
    return x.value;
  if (is_bool_term(x))
    return write_constant(e, TORCH_BOOL, mlirBoolAttrGet(b->context, number != 0));
  if (x.item.kind == ITEM_INT)
    return write_constant(e, TORCH_INT, int_attr(b, 64, x.item.size.constant));
  return write_constant(e, TORCH_FLOAT, mlirFloatAttrDoubleGet(b->context, f64_type(b), number));
}

static MlirType term_type(const Expansion *e, Term x) {
  if (is_tensor_term(x))
    return inferred_type(e->b, x.item.tensor);
  if (!is_number_term(x))
    fail(e->b, "internal error: a formula calls an op that gives neither tensors nor numbers");
  TorchKind kind = is_bool_term(x) ? TORCH_BOOL : TORCH_FLOAT;
  return torch_type(e->b->context, x.item.kind == ITEM_INT ? TORCH_INT : kind);
}

static void write_call(Expansion *e, const Schema *schema, Terms operands, Terms results) {
  OpSpec spec = {format(e->b, "torch.%s", schema->name)};
  for (int i = 0; i < operands.count; i++)
    PUSH(e->b, spec.operands, term_value(e, operands.at[i], schema->arguments.at[i]));
  for (int i = 0; i < results.count; i++)
    PUSH(e->b, spec.results, term_type(e, results.at[i]));
  MlirOperation op = write_op(e, spec);
  for (int i = 0; i < results.count; i++)
    results.at[i].value = result(op, i);
}

Term build_torch_op(Expansion *e, const char *op, Terms operands) {
  Items items = list_term(e, operands).item.items;
  Terms results =
      item_term(e, (Item){ITEM_LIST, .items = apply_op(e->b, e->args, op, items)}).elements;
  if (e->output.ptr)
    write_call(e, find_schema(e->b, op), operands, results);
  return results.count == 1 ? results.at[0] : list_term(e, results);
}

//===- Checks and casts ---------------------------------------------------------------------===//

void require_term(Expansion *e, Term condition, const char *message) {
  Builder *b = e->b;
  double holds = 0;
  if (is_tensor_term(condition)) {
    // A back end for static graphs could not take a check on data, so the pass writes none.
    if (e->output.ptr)
      return;
    Tensor all = call_op(e, "all", TERMS(condition)).item.tensor;
    require_true(b, t_item(b, all, DTYPE_BOOL), message);
  } else if (match_number(condition, &holds) || !is_number_term(condition)) {
    if (!term_truth(e, condition))
      fail(b, "%s", message);
  } else if (e->output.ptr) {
    write_op(e, (OpSpec){"torch.runtime.assert", VALUES(condition.value),
                         .attrs = ATTRS({"message", string_attr(b, message)})});
  } else {
    require_true(b, condition.item.tensor.value, message);
  }
}

Term convert_term(Expansion *e, Term x, Dtype dtype) {
  if (term_tensor(e, x).dtype == dtype)
    return x;
  if (e->output.ptr)
    return call_op(e, "to.dtype", TERMS(x, int_term(dtype)));
  return (Term){tensor_item(e->b, t_narrow(e->b, item_operand(e->b, x.item), dtype))};
}

Term widen_term(Expansion *e, Term x) {
  bool is_float = is_tensor_term(x) && dtype_in(x.item.tensor.dtype, FLOATS);
  return is_float ? convert_term(e, x, compute_dtype(x.item.tensor.dtype)) : x;
}
