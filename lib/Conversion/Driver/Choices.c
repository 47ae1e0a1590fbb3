// Finds the values that an op's run-time dims, flags and modes can have, by lowering the op with
// each of them in a scratch function, and builds the branches.
#include "Conversion/Driver/Choices.h"
#include "Support/DeadCode.h"
#include "Support/Integers.h"

#include <string.h>

enum { MAX_ROWS = 128, MAX_TRIALS = 2048, MODE_COUNT = 3, UNBOUND = INT32_MIN };

static const char dim_names[] =
    "dim dims dim0 dim1 dim2 dimension dimensions start_dim end_dim source destination axis axis0 "
    "axis1 permutation dims_self dims_other";
static const char mode_names[] = "reduction mode padding_mode interpolation_mode normalization";

static Item *variable_item(Items operands, Variable v) {
  Item *whole = &operands.at[v.position];
  return v.element < 0 ? whole : &whole->items.at[v.element];
}

static Items with_values(Builder *b, Items operands, const Choices *choices, Ints row) {
  operands = COPY(b, operands);
  for (int i = 0; i < row.count; i++) {
    Variable v = choices->variables.at[i];
    if (row.at[i] == UNBOUND)
      continue;
    operands.at[v.position].items = COPY(b, operands.at[v.position].items);
    *variable_item(operands, v) = v.is_flag
                                      ? tensor_item(b, t_number(s_bool(b, row.at[i]), DTYPE_BOOL))
                                      : (Item){ITEM_INT, .size = fixed(row.at[i])};
  }
  return operands;
}

//===- Trials -------------------------------------------------------------------------------===//

typedef struct {
  Builder *b;
  const Args *args;
  Rule rule;
  Items operands;
  Choices choices;
  int trials;
} Search;

typedef struct {
  const Search *search;
  Ints row;
  MlirModule scratch;
  const char *text; // of the lowered function
} Trial;

// What is not a constant becomes an argument of the scratch function.
static Item stand_in(Builder *b, Item x) {
  MlirBlock entry = b->cursor.block;
  if (x.kind == ITEM_INT && !is_fixed(x.size))
    x.size = size_of(b, mlirBlockAddArgument(entry, int_type(b, 64), b->loc));
  if (is_given(x.tensor)) {
    MlirOperation source = definer(x.tensor.value);
    MlirValue value = x.tensor.is_number && op_is(source, "arith.constant")
                          ? result(insert_op(b, mlirOperationClone(source)), 0)
                          : mlirBlockAddArgument(entry, type_of(x.tensor.value), b->loc);
    x.tensor =
        x.tensor.is_number ? t_number(value, x.tensor.dtype) : t_wrap(b, value, x.tensor.dtype);
  }
  x.items = COPY(b, x.items);
  for (int i = 0; i < x.items.count; i++)
    x.items.at[i] = stand_in(b, x.items.at[i]);
  return x;
}

// Checks the item against what the IR declares of it, and lists its builtin values.
static void check_result(Builder *b, Conversion *c, MlirValue declared, Item x, Values *values) {
  define(b, c, declared, x);
  if (x.kind == ITEM_INT || is_given(x.tensor))
    PUSH(b, *values, x.kind == ITEM_INT ? size_value(b, x.size) : x.tensor.value);
  for (int i = 0; x.kind == ITEM_LIST && i < x.items.count; i++)
    if (holds_tensor(x.items.at[i]))
      PUSH(b, *values, x.items.at[i].tensor.value);
  Ops unpacks = only_listed(b, users_of(b, declared), "torch.prim.ListUnpack");
  for (int u = 0; u < unpacks.count; u++) {
    if (result_count(unpacks.at[u]) != x.items.count)
      give_up(b);
    for (int i = 0; i < x.items.count; i++)
      define(b, c, result(unpacks.at[u], i), x.items.at[i]);
  }
}

static void run_trial(Builder *b, void *data) {
  Trial *t = data;
  const Search *s = t->search;
  b->is_quiet = true;
  MlirOperation function = begin_scratch_function(b, t->scratch, s->args->op);
  Conversion c = {{ALL_STAGES, .complete = true, .dry_run = true},
                  .is_from_onnx = s->args->conversion->is_from_onnx};
  Items operands = stand_in(b, (Item){ITEM_LIST, .items = s->operands}).items;
  Args a = {s->args->op, s->args->schema, .conversion = &c,
            .operands = with_values(b, operands, &s->choices, t->row)};
  run_rule(b, &a, s->rule);
  Values values = {0};
  for (int i = 0; i < a.results.count && i < result_count(a.op); i++)
    check_result(b, &c, result(a.op, i), a.results.at[i], &values);
  build_effect(b, "func.return", values);
  eliminate_dead_code(b, function, may_have_effect);
  t->text = format(s->b, "%s", op_text(b, function));
}

// The IR that the op lowers to with these values, or null if it does not.
static const char *try_row(Search *s, Ints row) {
  Trial t = {s, row, mlirModuleCreateEmpty(s->b->loc)};
  s->trials++;
  with_builder(s->args->op, run_trial, &t);
  mlirModuleDestroy(t.scratch);
  return t.text;
}

static const char *try_change(Search *s, Ints row, int variable, int64_t value) {
  row = COPY(s->b, row);
  row.at[variable] = value;
  return try_row(s, row);
}

//===- The search ---------------------------------------------------------------------------===//

static int highest_rank(Item x) {
  int rank = holds_tensor(x) ? x.tensor.shape.rank : 0;
  for (int i = 0; x.kind == ITEM_LIST && i < x.items.count; i++)
    rank = (int)clamp(highest_rank(x.items.at[i]), rank, MAX_RANK);
  return rank;
}

static bool is_selector(const Schema *schema, int position) {
  Parameter parameter = schema->arguments.at[position];
  bool has_only_dims = strcmp(schema->name, "prims.collapse") == 0; // named `start` and `end`
  return parameter.kind == TORCH_BOOL ||
         (parameter.kind == TORCH_INT &&
          (has_only_dims || find_word(dim_names, parameter.name) >= 0 ||
           find_word(mode_names, parameter.name) >= 0));
}

static bool is_variable(Item x) {
  int64_t known = 0;
  return x.kind == ITEM_INT ? !is_fixed(x.size)
                            : x.kind == ITEM_NUMBER && !constant_int(x.tensor.value, &known);
}

// A dim may be one that the op adds.
static void find_variables(Search *s, int position) {
  Parameter parameter = s->args->schema->arguments.at[position];
  int dims = highest_rank((Item){ITEM_LIST, .items = s->operands}) + 1;
  Variable v = {position, -1, parameter.kind == TORCH_BOOL};
  v.count = v.is_flag ? 2 : find_word(mode_names, parameter.name) >= 0 ? MODE_COUNT : dims;
  for (; v.element < s->operands.at[position].items.count; v.element++)
    if (is_variable(*variable_item(s->operands, v)))
      PUSH(s->b, s->choices.variables, v);
}

static bool is_over_budget(const Search *s) {
  return s->trials > MAX_TRIALS || s->choices.rows.count > MAX_ROWS;
}

// No list but that of `roll` may name a dim twice, which saves most trials of a permutation.
static bool repeats_dim(const Search *s, Ints row, int last) {
  const Choices *choices = &s->choices;
  Variable v = choices->variables.at[last];
  for (int i = 0; i < last && !v.is_flag && !torch_op_is(s->args->op, "aten.roll"); i++)
    if (choices->variables.at[i].position == v.position && row.at[i] == row.at[last])
      return true;
  return false;
}

static void find_rows(Search *s, Ints row, int variable) {
  if (variable == row.count) {
    if (try_row(s, row))
      PUSH(s->b, s->choices.rows, COPY(s->b, row));
    return;
  }
  for (int value = 0; value < s->choices.variables.at[variable].count; value++) {
    row.at[variable] = value;
    if (!is_over_budget(s) && !repeats_dim(s, row, variable))
      find_rows(s, row, variable + 1);
  }
}

// Leaves the variable to the lowering, if that can take it in every row. Such is `pin_memory`.
static void unbind(Search *s, int variable) {
  Choices *choices = &s->choices;
  for (int r = 0; r < choices->rows.count; r++)
    if (!try_change(s, choices->rows.at[r], variable, UNBOUND))
      return;
  int kept = 0;
  for (int r = 0; r < choices->rows.count; r++) {
    Ints row = choices->rows.at[r];
    row.at[variable] = UNBOUND;
    int earlier = 0;
    while (earlier < kept &&
           memcmp(choices->rows.at[earlier].at, row.at, sizeof *row.at * row.count) != 0)
      earlier++;
    if (earlier == kept)
      choices->rows.at[kept++] = row;
  }
  choices->rows.count = kept;
}

static void drop_unbound(Builder *b, Choices *choices) {
  Choices kept = {0};
  for (int r = 0; r < choices->rows.count; r++) {
    Ints row = {0};
    for (int i = 0; i < choices->variables.count; i++) {
      if (choices->rows.at[r].at[i] == UNBOUND)
        continue;
      PUSH(b, row, choices->rows.at[r].at[i]);
      if (r == 0)
        PUSH(b, kept.variables, choices->variables.at[i]);
    }
    PUSH(b, kept.rows, row);
  }
  *choices = kept;
}

static bool precedes(Ints x, Ints y) {
  int i = 0;
  while (i < x.count && x.at[i] == y.at[i])
    i++;
  return i < x.count && x.at[i] < y.at[i];
}

static void sort_rows(Choices *choices) {
  Ints *rows = choices->rows.at;
  for (int r = 1; r < choices->rows.count; r++)
    for (int i = r; i > 0 && precedes(rows[i], rows[i - 1]); i--) {
      Ints row = rows[i];
      rows[i] = rows[i - 1];
      rows[i - 1] = row;
    }
}

// Ops count from the end of their first operand, of a broadcast, or of their result. The right
// period is the one that gives the same IR.
static bool has_period(Search *s, int variable, int period) {
  for (int r = 0; r < s->choices.rows.count; r++) {
    Ints row = s->choices.rows.at[r];
    const char *text =
        row.at[variable] < period ? try_change(s, row, variable, row.at[variable] - period) : NULL;
    const char *original = text ? try_row(s, row) : NULL;
    if (!original || strcmp(text, original) != 0)
      return false;
  }
  return true;
}

static bool has_variable_selector(Builder *b, const Args *a) {
  for (int i = 0; i < a->schema->arguments.count && i < operand_count(a->op); i++) {
    if (!is_selector(a->schema, i) ||
        is_listed(definer(operand(a->op, i)), "torch.constant.int torch.constant.bool"))
      continue;
    Item x = operand_item(b, a, i);
    for (int e = -1; e < x.items.count; e++)
      if (is_variable(e < 0 ? x : x.items.at[e]))
        return true;
  }
  return false;
}

// It has no variables if the op needs no branch, or would need too many.
static Choices find_choices(Builder *b, const Args *a, Rule rule) {
  if (!a->schema || rule.family->reads_definers || !(rule.family->stages & ~TO_ARITH) ||
      !has_variable_selector(b, a))
    return (Choices){0};
  Search s = {b, a, rule, all_operands(b, a)};
  if (try_row(&s, (Ints){0}))
    return (Choices){0};
  for (int i = 0; i < s.operands.count; i++)
    if (is_selector(a->schema, i))
      find_variables(&s, i);
  int count = s.choices.variables.count;
  Ints row = {NEW(b, int64_t, count), count};
  find_rows(&s, row, 0);
  if (is_over_budget(&s))
    return (Choices){0};
  if (!s.choices.rows.count) { // The lowering of any row then says what is wrong with the op.
    memset(row.at, 0, sizeof *row.at * count);
    PUSH(b, s.choices.rows, row);
    return s.choices;
  }
  for (int i = 0; i < count; i++)
    unbind(&s, i);
  drop_unbound(b, &s.choices);
  sort_rows(&s.choices);
  for (int i = 0; i < s.choices.variables.count; i++) {
    Variable *v = &s.choices.variables.at[i];
    for (int period = 1; !v->is_flag && !v->period && period <= v->count; period++)
      v->period = has_period(&s, i, period) ? period : 0;
  }
  return s.choices;
}

//===- The branches -------------------------------------------------------------------------===//

Subtree split_subtree(const Choices *choices, Subtree *rest) {
  Subtree head = {rest->variable + 1, rest->first, rest->first};
  int64_t value = choices->rows.at[head.first].at[rest->variable];
  while (head.end < rest->end && choices->rows.at[head.end].at[rest->variable] == value)
    head.end++;
  rest->first = head.end;
  return head;
}

const char *unsuitable_value(Builder *b, const Schema *schema, Variable variable) {
  return format(b, "`%s` must suit the operands and the declared results",
                schema->arguments.at[variable.position].name);
}

static MlirValue has_value(Builder *b, Item x, Variable v, int64_t value) {
  MlirValue given = t_item(b, item_operand(b, x), DTYPE_I64);
  MlirValue holds = s_is(b, given, EQ, (double)value);
  return v.period ? s_or(b, holds, s_is(b, given, EQ, (double)(value - v.period))) : holds;
}

static Items lower_subtree(Builder *b, const Args *a, Rule rule, const Choices *choices,
                           Subtree rest) {
  Ints row = choices->rows.at[rest.first];
  if (rest.variable == row.count) {
    Args leaf = *a;
    leaf.operands = with_values(b, a->operands, choices, row);
    run_rule(b, &leaf, rule);
    for (int i = 0; i < leaf.results.count && i < result_count(a->op); i++)
      if (!is_used(result(a->op, i)))
        leaf.results.at[i] = (Item){ITEM_NONE};
    return leaf.results;
  }
  Variable v = choices->variables.at[rest.variable];
  MlirValue holds = has_value(b, *variable_item(a->operands, v), v, row.at[rest.variable]);
  Subtree head = split_subtree(choices, &rest);
  if (rest.first == rest.end) {
    require_true(b, holds, unsuitable_value(b, a->schema, v));
    return lower_subtree(b, a, rule, choices, head);
  }
  Branch branch = begin_branch(b, holds);
  begin_other_branch(b, &branch, lower_subtree(b, a, rule, choices, head));
  return end_branch(b, &branch, lower_subtree(b, a, rule, choices, rest));
}

void run_rule_with_choices(Builder *b, Args *a, Rule rule) {
  Choices choices = find_choices(b, a, rule);
  if (!choices.variables.count) {
    run_rule(b, a, rule);
    return;
  }
  if (a->conversion->goal.dry_run)
    map_put(b, &a->conversion->choices, a->op.ptr,
            memcpy(NEW(b, Choices, 1), &choices, sizeof choices));
  Args whole = *a;
  whole.operands = all_operands(b, a);
  a->results = lower_subtree(b, &whole, rule, &choices, (Subtree){.end = choices.rows.count});
}
