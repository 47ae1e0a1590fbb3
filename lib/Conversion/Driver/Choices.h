// A lowering needs most dims, flags and modes as constants. An op that gets one at run time is
// lowered for each value that suits its operands and its declared types, and a branch picks.
#ifndef TALLOW_CONVERSION_DRIVER_CHOICES_H
#define TALLOW_CONVERSION_DRIVER_CHOICES_H

#include "Conversion/Driver/Driver.h"

// An operand, or an element of one, that is not a constant.
typedef struct {
  int position, element; // the element is -1 for the operand itself
  bool is_flag;
  int count;  // its values are below this
  int period; // a value less this means the same, as a dim does that counts from the end; or 0
} Variable;

typedef struct {
  LIST(Variable) variables;
  LIST(Ints) rows; // each has a value for each variable; in lexicographic order
} Choices;

// The rows from `first` up to `end`, which agree on the variables ahead of `variable`.
typedef struct {
  int variable, first, end;
} Subtree;

// The rows in which the variable has its first value, from the next variable on; and the rest.
Subtree split_subtree(const Choices *choices, Subtree *rest);
const char *unsuitable_value(Builder *b, const Schema *schema, Variable variable); // a message

// As `run_rule`. In a dry run it also notes the op's `Choices` in the conversion.
void run_rule_with_choices(Builder *b, Args *a, Rule rule);

#endif
