// Picks the overload of an op that takes a formula's arguments, and fills in its defaults.
#include "Conversion/Decompose/Terms.h"
#include "Dialect/Torch/Ops.h"

#include <string.h>

static bool accepts(Parameter wanted, Term x) {
  if (x.item.kind == ITEM_NONE)
    return wanted.is_optional;
  if (wanted.is_list != (x.item.kind == ITEM_LIST))
    return false;
  Parameter element = {.kind = wanted.kind, .is_optional = wanted.has_optional_elements};
  for (int i = 0; i < x.elements.count; i++)
    if (!accepts(element, x.elements.at[i]))
      return false;
  switch (x.item.kind) {
  case ITEM_LIST:
    return true;
  case ITEM_TEXT:
    return wanted.kind == TORCH_STR || wanted.kind == TORCH_DEVICE;
  case ITEM_INT:
    return wanted.kind == TORCH_INT || wanted.kind == TORCH_NUMBER;
  case ITEM_NUMBER:
    return wanted.kind == (is_bool_term(x) ? TORCH_BOOL : TORCH_FLOAT) ||
           wanted.kind == TORCH_NUMBER;
  default:
    return wanted.kind == TORCH_VTENSOR;
  }
}

// A schema may give `int[2] padding=0`.
static Term default_for(Expansion *e, Parameter parameter) {
  Term x = evaluate_literal(e, parameter.default_value);
  if (!parameter.is_list || x.item.kind != ITEM_INT)
    return x;
  return apply_binary(e, "*", list_term(e, TERMS(x)), int_term(parameter.length));
}

// Gives an operand for each of the schema's arguments, unless they do not fit.
static bool bind_arguments(Expansion *e, const Schema *schema, Terms arguments, Terms *operands) {
  Parameters wanted = schema->arguments;
  const Term **given = NEW(e->b, const Term *, wanted.count);
  for (int i = 0; i < arguments.count; i++) {
    const Term *x = &arguments.at[i];
    int position = x->keyword ? argument_position(schema, x->keyword) : i;
    if (position < 0 || position >= wanted.count || given[position] ||
        !accepts(wanted.at[position], *x))
      return false;
    given[position] = x;
  }
  for (int i = 0; i < wanted.count; i++)
    if (!given[i] && !wanted.at[i].default_value)
      return false;
  for (int i = 0; i < wanted.count; i++)
    PUSH(e->b, *operands, given[i] ? *given[i] : default_for(e, wanted.at[i]));
  return true;
}

// The overloads are tried in the order of their names.
Term call_op(Expansion *e, const char *name, Terms arguments) {
  bool is_primitive = strncmp(name, "prim", strlen("prim")) == 0;
  const char *stem = format(e->b, "%s%s", is_primitive ? "" : "aten.", name);
  size_t length = strlen(stem);
  for (int i = first_schema_row_from(stem);; i++) {
    const SchemaRow *row = schema_row_at(i);
    const char *overload = row ? row->name + strlen("torch.") : "";
    if (strncmp(overload, stem, length) != 0 || (overload[length] && overload[length] != '.'))
      fail(e->b, "no overload of %s takes its arguments", name);
    const Schema *schema = find_schema(e->b, overload);
    Terms operands = {0};
    if (bind_arguments(e, schema, arguments, &operands) && find_rule(schema->name).family)
      return build_torch_op(e, schema->name, operands);
  }
}
