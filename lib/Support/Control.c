// Builds scf.for, scf.if, scf.while and cf.assert.
#include "Support/Control.h"
#include "Support/Inspect.h"
#include "Support/Scalar.h"

static Control enter(Builder *b, MlirOperation op, Types arguments) {
  MlirBlock block = add_block(b, op, 0, arguments);
  return (Control){op, move_to_end(b, block), .carried = arguments_of(b, block)};
}

Control begin_for(Builder *b, MlirValue lower, MlirValue upper, MlirValue step, Values initial) {
  Values operands = VALUES(lower, upper, step);
  APPEND(b, operands, initial);
  Types results = types_of(b, initial);
  Types arguments = TYPES(type_of(lower));
  APPEND(b, arguments, results);
  MlirOperation op = build_op(b, (OpSpec){"scf.for", operands, results, .regions = 1});
  Control loop = enter(b, op, arguments);
  loop.counter = loop.carried.at[0];
  loop.carried = (Values){loop.carried.at + 1, initial.count, 0};
  return loop;
}

Control begin_count(Builder *b, MlirValue upper, Values initial) {
  MlirValue zero = s_int(b, type_of(upper), 0);
  MlirValue one = s_int(b, type_of(upper), 1);
  return begin_for(b, zero, upper, one, initial);
}

Control begin_if(Builder *b, MlirValue condition, Types results) {
  MlirOperation op = build_op(b, (OpSpec){"scf.if", VALUES(condition), results, .regions = 2});
  return enter(b, op, (Types){0});
}

void begin_else(Builder *b, Control *branch, Values then_results) {
  build_effect(b, "scf.yield", then_results);
  move_to_end(b, add_block(b, branch->op, 1, (Types){0}));
}

Control begin_while(Builder *b, Values initial) {
  Types types = types_of(b, initial);
  return enter(b, build_op(b, (OpSpec){"scf.while", initial, types, .regions = 2}), types);
}

void begin_do(Builder *b, Control *loop, MlirValue condition) {
  Values operands = VALUES(condition);
  APPEND(b, operands, loop->carried);
  build_effect(b, "scf.condition", operands);
  MlirBlock body = add_block(b, loop->op, 1, types_of(b, loop->carried));
  move_to_end(b, body);
  loop->carried = arguments_of(b, body);
}

Values end_control(Builder *b, Control *control, Values yielded) {
  build_effect(b, "scf.yield", yielded);
  b->cursor = control->outside;
  return results_of(b, control->op);
}

void nest_loop(Builder *b, Nest *nest, MlirValue lower, MlirValue upper, MlirValue step) {
  Control loop = begin_for(b, lower, upper, step, nest->carried);
  nest->carried = loop.carried;
  PUSH(b, nest->at, loop.counter);
  PUSH(b, nest->loops, loop);
}

Nest begin_counts(Builder *b, Values sizes, Values initial) {
  Nest nest = {.carried = COPY(b, initial)};
  MlirValue zero = s_index(b, 0);
  MlirValue one = s_index(b, 1);
  for (int dim = 0; dim < sizes.count; dim++)
    nest_loop(b, &nest, zero, sizes.at[dim], one);
  return nest;
}

Values end_nest(Builder *b, Nest *nest, Values yielded) {
  for (int i = nest->loops.count - 1; i >= 0; i--)
    yielded = end_control(b, &nest->loops.at[i], yielded);
  return yielded;
}

void build_assert(Builder *b, MlirValue condition, const char *message) {
  int64_t known = 0;
  if (constant_int(condition, &known) && known)
    return;
  MlirAttribute text = string_attr(b, message);
  build_op(b, (OpSpec){"cf.assert", VALUES(condition), .attrs = ATTRS({"msg", text})});
}

const char *assert_message(Builder *b, MlirOperation check) {
  const char *message = attr_string(get_attr(check, "msg"));
  const char *line = source_line(b, mlirOperationGetLocation(check));
  return *line ? format(b, "%s (%s)", message, line) : message;
}
