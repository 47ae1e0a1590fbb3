// Structured control flow. Each `begin` moves the cursor inside, and its `end` moves it back out.
#ifndef TALLOW_SUPPORT_CONTROL_H
#define TALLOW_SUPPORT_CONTROL_H

#include "Support/Builder.h"

typedef struct {
  MlirOperation op;
  Cursor outside;
  MlirValue counter; // of an scf.for
  Values carried;    // the current region's view of the loop-carried values
} Control;

Control begin_for(Builder *b, MlirValue lower, MlirValue upper, MlirValue step, Values initial);
Control begin_count(Builder *b, MlirValue upper, Values initial); // from 0, in steps of 1

// `begin_else` may be left out when there are no results.
Control begin_if(Builder *b, MlirValue condition, Types results);
void begin_else(Builder *b, Control *branch, Values then_results);

// The condition is built between `begin_while` and `begin_do`, and the body after that.
Control begin_while(Builder *b, Values initial);
void begin_do(Builder *b, Control *loop, MlirValue condition);

// Yields from the current region, and returns the op's results.
Values end_control(Builder *b, Control *control, Values yielded);

// `(Nest){.carried = initial}` is one with no loops yet.
typedef struct {
  Values carried; // as the innermost loop sees them
  Values at;      // each loop's counter, outermost first
  LIST(Control) loops;
} Nest;

void nest_loop(Builder *b, Nest *nest, MlirValue lower, MlirValue upper, MlirValue step);
Nest begin_counts(Builder *b, Values sizes, Values initial); // in row-major order
Values end_nest(Builder *b, Nest *nest, Values yielded);

// Stops the program with `message` unless `condition` holds when it runs.
void build_assert(Builder *b, MlirValue condition, const char *message);
// What a user is told when a cf.assert fails: its message and its source line.
const char *assert_message(Builder *b, MlirOperation check);

#endif
