// Runs a formula, which builds its ops from left to right.
#include "Conversion/Decompose/Decomposition.h"
#include "Conversion/Decompose/Syntax.h"
#include "Conversion/Decompose/Terms.h"

#include <mlir-c/BuiltinAttributes.h>
#include <stdlib.h>
#include <string.h>

typedef struct Variable {
  const char *name;
  const Term *term;
  const struct Variable *older;
} Variable;

typedef struct {
  Expansion *e;
  const DecompositionTable *table;
  const char *ops; // of the row, whose other overloads' arguments are None
  const Variable *newest;
  int depth; // of calls to definitions
} Scope;

// It gives a pointer, since a term is large and this recurses deeply.
static const Term *evaluate(Scope *s, const Expr *x);

static Term part(Scope *s, const Expr *x, int position) {
  return *evaluate(s, &x->parts.at[position]);
}

static const Term *keep(const Scope *s, Term term) {
  return memcpy(NEW(s->e->b, Term, 1), &term, sizeof term);
}

//===- Names --------------------------------------------------------------------------------===//

static void bind(Scope *s, const char *name, Term term) {
  term.keyword = NULL;
  Variable *variable = NEW(s->e->b, Variable, 1);
  *variable = (Variable){name, keep(s, term), s->newest};
  s->newest = variable;
}

static bool is_argument_of_any(Builder *b, const char *ops, const char *name) {
  for (; *ops; ops += *ops == ' ') {
    int length = (int)strcspn(ops, " ");
    if (argument_position(find_schema(b, format(b, "%.*s", length, ops)), name) >= 0)
      return true;
    ops += length;
  }
  return false;
}

static Term name(Scope *s, const Expr *x) {
  for (const Variable *variable = s->newest; variable; variable = variable->older)
    if (strcmp(variable->name, x->text) == 0)
      return *variable->term;
  if (strcmp(x->text, "NotImplemented") == 0)
    fail(s->e->b, "these arguments are not supported");
  Term constant;
  if (!find_named_constant(s->e, x->text, &constant) &&
      !is_argument_of_any(s->e->b, s->ops, x->text))
    fail(s->e->b, "internal error: a formula uses the unknown name %s", x->text);
  return constant;
}

static Term assignment(Scope *s, const Expr *x) {
  Term value = part(s, x, 1);
  Exprs targets = x->parts.at[0].parts;
  if (targets.count == 0)
    bind(s, x->parts.at[0].text, value);
  else if (targets.count != value.elements.count)
    fail(s->e->b, "a list must have %d entries, not %d", targets.count, value.elements.count);
  for (int i = 0; i < targets.count; i++)
    bind(s, targets.at[i].text, value.elements.at[i]);
  return value;
}

//===- Literals and lists -------------------------------------------------------------------===//

// MLIR reads the float, because the host's locale may have another decimal point.
static Term number(Scope *s, const Expr *x) {
  Builder *b = s->e->b;
  int digits = (int)strspn(x->text, "0123456789");
  if (!x->text[digits])
    return int_term(strtoll(x->text, NULL, 10));
  const char *rest = x->text + digits + (x->text[digits] == '.');
  MlirAttribute parsed = parse_attr(b, format(b, "%.*s.%s", digits, x->text, rest));
  return float_term(s->e, mlirFloatAttrGetValueDouble(parsed));
}

static Term string(Scope *s, const Expr *x) {
  (void)s;
  return (Term){{ITEM_TEXT, .text = x->text}};
}

static Terms all_parts(Scope *s, const Expr *x) {
  Terms terms = {0};
  for (const Expr *element = x->parts.at; element != x->parts.at + x->parts.count; element++) {
    const Term *term = evaluate(s, element);
    APPEND(s->e->b, terms,
           element->kind == EXPR_STARRED ? term_elements(s->e, *term) : TERMS(*term));
  }
  return terms;
}

static Term list(Scope *s, const Expr *x) { return list_term(s->e, all_parts(s, x)); }

static Term marked(Scope *s, const Expr *x) {
  Term term = part(s, x, 0);
  term.keyword = x->kind == EXPR_KEYWORD ? x->text : NULL;
  return term;
}

static Term comprehension(Scope *s, const Expr *x) {
  Terms given = term_elements(s->e, part(s, x, 1));
  Terms made = {0};
  for (int i = 0; i < given.count; i++) {
    Scope inner = *s;
    bind(&inner, x->text, given.at[i]);
    if (term_truth(s->e, part(&inner, x, 2)))
      PUSH(s->e->b, made, part(&inner, x, 0));
  }
  return list_term(s->e, made);
}

static Term element(Scope *s, const Expr *x) {
  Terms elements = term_elements(s->e, part(s, x, 0));
  int64_t position = term_int(s->e, part(s, x, 1));
  if (position < -elements.count || position >= elements.count)
    fail(s->e->b, "a tensor has too few dims, or a list too few entries");
  return elements.at[position < 0 ? position + elements.count : position];
}

static int slice_bound(Scope *s, Term given, int count, int otherwise) {
  int64_t bound = given.item.kind == ITEM_NONE ? otherwise : term_int(s->e, given);
  bound += bound < 0 ? count : 0;
  return bound < 0 ? 0 : (int)(bound < count ? bound : count);
}

static Term slice(Scope *s, const Expr *x) {
  Terms all = term_elements(s->e, part(s, x, 0));
  int start = slice_bound(s, part(s, x, 1), all.count, 0);
  int end = slice_bound(s, part(s, x, 2), all.count, all.count);
  return list_term(s->e, start < end ? (Terms){all.at + start, end - start} : (Terms){0});
}

//===- Calls --------------------------------------------------------------------------------===//

static const Definition *find_definition(const DecompositionTable *table, const char *name) {
  for (int i = 0; i < table->definition_count; i++) {
    const char *signature = table->definitions[i].signature;
    if (strncmp(signature, name, strlen(name)) == 0 && signature[strlen(name)] == '(')
      return &table->definitions[i];
  }
  return table == &shared_definitions ? NULL : find_definition(&shared_definitions, name);
}

static Term run(Scope *s, const char *formula) {
  Expr parsed = parse_formula(s->e->b, formula);
  return *evaluate(s, &parsed);
}

static Term call(Scope *s, const Expr *x) {
  enum { MAX_DEPTH = 2 * MAX_RANK };
  Terms arguments = all_parts(s, x);
  const Definition *definition = find_definition(s->table, x->text);
  BuiltinFunction builtin = find_builtin(x->text);
  if (!definition)
    return builtin ? builtin(s->e, arguments) : call_op(s->e, x->text, arguments);
  Exprs parameters = parse_formula(s->e->b, definition->signature).parts.at[0].parts;
  if (parameters.count != arguments.count)
    fail(s->e->b, "internal error: a formula gives %d arguments to %s", arguments.count, x->text);
  if (s->depth == MAX_DEPTH)
    fail(s->e->b, "one of its lists is too long");
  Scope inner = {s->e, s->table, "", .depth = s->depth + 1};
  for (int i = 0; i < parameters.count; i++)
    bind(&inner, parameters.at[i].text, arguments.at[i]);
  return run(&inner, definition->formula);
}

//===- Operators and control ----------------------------------------------------------------===//

static Term attribute(Scope *s, const Expr *x) {
  return read_attribute(s->e, part(s, x, 0), x->text);
}

static Term unary(Scope *s, const Expr *x) { return apply_unary(s->e, x->text, part(s, x, 0)); }

static Term binary(Scope *s, const Expr *x) {
  Term lhs = part(s, x, 0);
  int stops_at = find_word("and or", x->text);
  double known = 0;
  if (stops_at >= 0 && (!is_number_term(lhs) || match_number(lhs, &known)))
    return term_truth(s->e, lhs) == stops_at ? lhs : part(s, x, 1);
  return apply_binary(s->e, x->text, lhs, part(s, x, 1));
}

// Only a conversion branches at run time. The pass leaves such an op whole.
static Term conditional(Scope *s, const Expr *x) {
  Builder *b = s->e->b;
  Term condition = part(s, x, 1);
  double known = 0;
  if (s->e->output.ptr || !is_number_term(condition) || match_number(condition, &known))
    return part(s, x, term_truth(s->e, condition) ? 0 : 2);
  Branch branch = begin_branch(b, t_item(b, item_operand(b, condition.item), DTYPE_BOOL));
  Items then_items = ITEMS(part(s, x, 0).item);
  begin_other_branch(b, &branch, then_items);
  Items else_items = ITEMS(part(s, x, 2).item);
  return item_term(s->e, end_branch(b, &branch, else_items).at[0]);
}

static Term assertion(Scope *s, const Expr *x) {
  Term condition = part(s, x, 0);
  require_term(s->e, condition, part(s, x, 1).item.text);
  return (Term){0};
}

static Term sequence(Scope *s, const Expr *x) { return all_parts(s, x).at[x->parts.count - 1]; }

static const Term *evaluate(Scope *s, const Expr *x) {
  static Term (*const evaluators[])(Scope *, const Expr *) = {[EXPR_NUMBER] = number,
                                                              [EXPR_STRING] = string,
                                                              [EXPR_NAME] = name,
                                                              [EXPR_LIST] = list,
                                                              [EXPR_STARRED] = marked,
                                                              [EXPR_COMPREHENSION] = comprehension,
                                                              [EXPR_CALL] = call,
                                                              [EXPR_KEYWORD] = marked,
                                                              [EXPR_ATTRIBUTE] = attribute,
                                                              [EXPR_INDEX] = element,
                                                              [EXPR_SLICE] = slice,
                                                              [EXPR_UNARY] = unary,
                                                              [EXPR_BINARY] = binary,
                                                              [EXPR_CONDITIONAL] = conditional,
                                                              [EXPR_ASSIGNMENT] = assignment,
                                                              [EXPR_ASSERTION] = assertion,
                                                              [EXPR_SEQUENCE] = sequence};
  return keep(s, evaluators[x->kind](s, x));
}

Term evaluate_literal(Expansion *e, const char *text) {
  return run(&(Scope){e, &shared_definitions, ""}, text);
}

//===- Rows ---------------------------------------------------------------------------------===//

// The dtype of the op's results, by its row.
static Dtype outer_dtype(Builder *b, const Decomposition *row, Terms operands) {
  Tensors tensors = {0};
  for (int i = 0; i < operands.count; i++)
    if (is_tensor_term(operands.at[i]) && (tensors.count == 0 || row->operands >= COMMON))
      PUSH(b, tensors, operands.at[i].item.tensor);
  Dtype dtype = result_dtype(b, tensors);
  return row->operands == COMMON_FLOAT && dtype_in(dtype, INTEGRAL) ? DTYPE_F32 : dtype;
}

Terms expand_op(Expansion *e, Terms operands) {
  const Schema *schema = e->args->schema;
  Rule rule = find_decomposition(schema->name);
  const Decomposition *row = rule.row;
  Scope s = {e, (const DecompositionTable *)rule.family, row->ops};
  Dtype outer = row->operands || row->takes ? outer_dtype(e->b, row, operands) : DTYPE_F32;
  Dtype inner = dtype_in(outer, FLOATS) ? compute_dtype(outer) : outer;
  require_dtype(e->b, outer, row->takes ? row->takes : ALL_DTYPES);
  require_kernel(e->b, schema->name, outer);

  for (int i = 0; i < schema->arguments.count; i++) {
    Term x = i < operands.count ? operands.at[i] : (Term){0};
    if (is_tensor_term(x) && row->operands)
      x = row->operands == WIDENED ? widen_term(e, x) : convert_term(e, x, inner);
    bind(&s, schema->arguments.at[i].name, x);
  }
  Term value = run(&s, row->formula);
  Terms results = COPY(e->b, schema->results.count == 1 ? TERMS(value) : value.elements);
  results.count = schema->results.count < results.count ? schema->results.count : results.count;
  for (Term *x = results.at; row->operands && x != results.at + results.count; x++)
    if (is_tensor_term(*x) && x->item.tensor.dtype == inner)
      *x = convert_term(e, *x, outer);
  return results;
}

void drive_decomposition(Builder *b, Args *a, const void *row) {
  (void)row;
  Expansion e = {b, a};
  Terms operands = {0};
  for (int i = 0; i < a->schema->arguments.count; i++)
    PUSH(b, operands, item_term(&e, operand_item(b, a, i)));
  a->results = list_term(&e, expand_op(&e, operands)).item.items;
}
