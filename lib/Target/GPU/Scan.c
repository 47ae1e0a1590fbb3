// A loop with HINT_SCAN, run by a team. Each thread totals its own stretch of the terms, the team
// turns those into running totals, and each thread then runs the loop itself over its stretch.
// If several teams share a row, a first phase stores the total of each.
#include "Dialect/Tallow/Attributes.h"
#include "Target/GPU/Outlined.h"
#include "Target/Host/LlvmOps.h"

enum { TOTAL = 1, TOTAL_ARGUMENT = 2, TOTAL_OPERAND = 4 }; // of a loop that carries a tensor first

enum { FEW_ROWS = 32, LONG_ROW = 32768, MAX_PARTS = 256 };

static bool depends_on(MlirValue value, MlirValue total) {
  MlirOperation op = definer(value);
  for (int i = 0; op.ptr && block_of(value).ptr == block_of(total).ptr && i < operand_count(op);
       i++)
    if (depends_on(operand(op, i), total))
      return true;
  return same_value(value, total);
}

// What an iteration brings to the total: the value of its type that comes in from the side.
static MlirValue find_term(MlirValue value, MlirValue total) {
  if (!depends_on(value, total))
    return block_of(value).ptr == block_of(total).ptr &&
                   same_type(type_of(value), type_of(total)) &&
                   !op_is(definer(value), "arith.constant")
               ? value
               : (MlirValue){0};
  MlirOperation op = definer(value);
  MlirValue term = {0};
  for (int i = op.ptr ? operand_count(op) - 1 : -1; i >= 0 && !term.ptr; i--)
    term = find_term(operand(op, i), total);
  return term;
}

static MlirValue next_total(MlirOperation loop) {
  return operand(mlirBlockGetTerminator(body_of(loop)), TOTAL);
}

static MlirValue term_of(MlirOperation loop) {
  return find_term(next_total(loop), mlirBlockGetArgument(body_of(loop), TOTAL_ARGUMENT));
}

bool is_scan(MlirOperation loop) {
  return get_attr(loop, HINT_SCAN).ptr && result_count(loop) == 2 && is_tensor(result(loop, 0)) &&
         !is_tensor(result(loop, TOTAL)) && !is_used(result(loop, TOTAL)) && term_of(loop).ptr;
}

bool open_scan(GpuKernel *k, const Index *rows) {
  Emitter *e = &k->e;
  Outlined *o = k->outlined;
  const Index *length = trip_count(e, o->scan);
  int size = team_size_for(length);
  if (size == 1)
    return false;
  const Index *parts = ix_constant(e->a, 1);
  if (size_or_most(rows) <= FEW_ROWS && size_or_most(length) >= LONG_ROW) {
    parts = part_count(k, length, MAX_PARTS);
    o->totals = phase_buffer(k, held_type(e, type_of(next_total(o->scan))), INDICES(rows, parts));
    k->has_next_phase = k->phase == 0;
  }
  o->team = open_shared_teams(k, rows, parts, size, false);
  return true;
}

static void emit_needed_ops(Emitter *e, MlirBlock body, MlirValue value) {
  MlirOperation op = definer(value);
  if (!op.ptr || is_tensor(value) || block_of(value).ptr != body.ptr ||
      map_get(&e->scope->values, value.ptr))
    return;
  for (int i = 0; i < operand_count(op); i++)
    emit_needed_ops(e, body, operand(op, i));
  emit_op(e, op);
}

// Computes one value of the loop's body, from what some others are given to be.
static MlirValue evaluate(Emitter *e, MlirValue wanted, Values sources, Values given) {
  Scope scope = {.parent = e->scope};
  e->scope = &scope;
  for (int i = 0; i < sources.count; i++)
    bind_val(e, sources.at[i], (Val){given.at[i]});
  emit_needed_ops(e, block_of(wanted), wanted);
  e->scope = scope.parent;
  return exact_value(e, look_up(e, &scope, wanted), type_of(wanted));
}

static MlirValue term_at(Emitter *e, MlirOperation loop, MlirValue position) {
  return evaluate(e, term_of(loop), VALUES(mlirBlockGetArgument(body_of(loop), 0)),
                  VALUES(position));
}

static MlirValue combine(Emitter *e, MlirOperation loop, MlirValue earlier, MlirValue later) {
  MlirValue total = mlirBlockGetArgument(body_of(loop), TOTAL_ARGUMENT);
  return evaluate(e, next_total(loop), VALUES(total, term_of(loop)), VALUES(earlier, later));
}

// The value of the thread that is `distance` earlier in the team; or of its first.
static MlirValue from_earlier(GpuKernel *k, MlirValue value, MlirValue distance) {
  Emitter *e = &k->e;
  const Buffer *values = exchange_buffer(k, type_of(value));
  k->target->barrier(&k->f);
  store_element(e, values, INDICES(k->thread), (Val){value});
  k->target->barrier(&k->f);
  distance = s_min(e->b, distance, ix_value(e->a, k->outlined->team.rank));
  return load_element(e, values, INDICES(ix_sub(e->a, k->thread, ix_natural(e->a, distance))))
      .value;
}

// Combines the values of the team's threads up to this one.
static MlirValue running_total(GpuKernel *k, MlirOperation loop, MlirValue own) {
  Emitter *e = &k->e;
  Builder *b = e->b;
  const Team *team = &k->outlined->team;
  Span rounds = whole_span(e, ix_constant(e->a, __builtin_ctz((unsigned)team->size)));
  Loop round = open_loop(e, rounds, VALUES(own));
  MlirValue one = s_i64(b, 1);
  MlirValue distance = s_binary(b, "arith.shli", one, ix_value(e->a, round.counter));
  own = round.carried.at[0];
  MlirValue longer = combine(e, loop, from_earlier(k, own, distance), own);
  MlirValue has_earlier = s_compare(b, GE, ix_value(e->a, team->rank), distance);
  return close_loop(e, &round, VALUES(s_select(b, has_earlier, longer, own))).at[0];
}

// What the loop's total is at the start of this thread's stretch.
static MlirValue total_before(GpuKernel *k, MlirOperation loop, MlirValue running) {
  Emitter *e = &k->e;
  const Outlined *o = k->outlined;
  MlirValue start = held_value(e, look_up(e, e->scope, operand(loop, TOTAL_OPERAND)));
  if (o->totals) {
    Loop parts = open_loop(e, whole_span(e, o->team.part), VALUES(start));
    MlirValue part = load_element(e, o->totals, INDICES(o->team.unit, parts.counter)).value;
    start = close_loop(e, &parts, VALUES(combine(e, loop, parts.carried.at[0], part))).at[0];
  }
  MlirValue total = combine(e, loop, start, from_earlier(k, running, s_i64(e->b, 1)));
  return s_select(e->b, ix_less(e->a, o->team.rank, ix_constant(e->a, 1)), start, total);
}

static void store_team_total(GpuKernel *k, MlirValue running) {
  Emitter *e = &k->e;
  const Team *team = &k->outlined->team;
  MlirValue is_last = ix_less(e->a, ix_constant(e->a, team->size - 2), team->rank);
  Guard guard = begin_guard(k, s_and(e->b, team->is_needed, is_last), (Types){0});
  store_element(e, k->outlined->totals, INDICES(team->unit, team->part), (Val){running});
  end_guard(k, &guard, (Values){0}, (Values){0});
}

void emit_scan(GpuKernel *k, MlirOperation loop) {
  Emitter *e = &k->e;
  Builder *b = e->b;
  const Team *team = &k->outlined->team;
  const Index *length = trip_count(e, loop);
  const Index *stretch = ix_div_up(e->a, length, team->members);
  const Index *first = ix_mul(e->a, team->member, stretch);
  MlirValue limit = ix_value(e->a, length);
  const Index *end =
      ix_natural(e->a, s_min(b, ix_value(e->a, ix_add(e->a, first, stretch)), limit));

  // The threads beyond the end get some total, which no thread with a stretch ever sees.
  MlirValue own = term_at(e, loop, ix_value(e->a, first));
  Loop terms = open_loop(e, (Span){ix_offset(e->a, first, 1), end, length}, VALUES(own));
  own = combine(e, loop, terms.carried.at[0], term_at(e, loop, ix_value(e->a, terms.counter)));
  MlirValue running = running_total(k, loop, close_loop(e, &terms, VALUES(own)).at[0]);
  if (k->has_next_phase) {
    store_team_total(k, running);
    return;
  }
  MlirValue total = total_before(k, loop, running);

  Guard guard = begin_guard(k, team->is_needed, (Types){0});
  Loop steps = open_loop(e, (Span){first, end, length}, VALUES(total));
  Vals arguments = LITERAL(Vals, Val, integer_val(steps.counter), {{0}}, {steps.carried.at[0]});
  const Scope *scope = emit_block(e, body_of(loop), arguments, (Indices){0});
  total = exact_value(e, look_up(e, scope, next_total(loop)), type_of(next_total(loop)));
  close_loop(e, &steps, VALUES(total));
  end_guard(k, &guard, (Values){0}, (Values){0});
}
