// Builds torch ops for formulas. Each op is lowered as it is built, which checks its operands and
// infers its results' types.
#ifndef TALLOW_CONVERSION_DECOMPOSE_TERMS_H
#define TALLOW_CONVERSION_DECOMPOSE_TERMS_H

#include "Conversion/Driver/Driver.h"

typedef LIST(struct Term) Terms;
#define TERMS(...) LITERAL(Terms, Term, __VA_ARGS__)

// A value in a formula. `{0}` is None.
typedef struct Term {
  Item item;
  MlirValue value;     // in the torch IR that is being written; a constant or a list may have none
  Terms elements;      // of a list
  const char *keyword; // of an argument that is passed by name
} Term;

// One use of a decomposition.
typedef struct {
  Builder *b;
  const Args *args; // of the op that is being decomposed
  MlirBlock output; // takes the torch ops; null if they are only to be lowered
} Expansion;

//===- Terms.c ------------------------------------------------------------------------------===//

Term int_term(int64_t number);
Term float_term(Expansion *e, double number);
Term bool_term(Expansion *e, bool truth);
Term list_term(Expansion *e, Terms elements);
Term item_term(Expansion *e, Item item);

static inline bool is_tensor_term(Term x) { return holds_tensor(x.item); }
static inline bool is_number_term(Term x) {
  return x.item.kind == ITEM_INT || x.item.kind == ITEM_NUMBER;
}
static inline bool is_bool_term(Term x) {
  return x.item.kind == ITEM_NUMBER && x.item.tensor.dtype == DTYPE_BOOL;
}
bool match_number(Term x, double *number); // whether it is a constant bool, int or float

// These refuse a term of another kind, or one that is known only at run time.
int64_t term_int(Expansion *e, Term x);
bool term_truth(Expansion *e, Term x);
Tensor term_tensor(Expansion *e, Term x);
Terms term_elements(Expansion *e, Term x);

// Builds the op of exactly that name, such as "aten.add.Tensor". Several results come as a list.
Term build_torch_op(Expansion *e, const char *op, Terms operands);
MlirValue term_value(Expansion *e, Term x, Parameter wanted); // writes out a constant or a list

// As Python's `assert`. A condition that is not proven is checked at run time.
void require_term(Expansion *e, Term condition, const char *message);
// Changes the dtype as `t_widen` and `t_narrow` do.
Term convert_term(Expansion *e, Term x, Dtype dtype);
Term widen_term(Expansion *e, Term x); // a 16-bit float becomes float32

//===- Overloads.c --------------------------------------------------------------------------===//

// Calls an op as Python would: `name` may lack "aten." and the overload, and arguments may have
// keywords or be left to their defaults.
Term call_op(Expansion *e, const char *name, Terms arguments);

//===- Operators.c --------------------------------------------------------------------------===//

// Python's operators, on tensors, numbers and lists. `min` and `max` count as binary ones.
Term apply_unary(Expansion *e, const char *symbol, Term x);
Term apply_binary(Expansion *e, const char *symbol, Term x, Term y);

//===- Builtins.c ---------------------------------------------------------------------------===//

typedef Term (*BuiltinFunction)(Expansion *e, Terms arguments);
BuiltinFunction find_builtin(const char *name);
bool find_named_constant(Expansion *e, const char *name, Term *constant);
Term read_attribute(Expansion *e, Term tensor, const char *name);

//===- Evaluate.c ---------------------------------------------------------------------------===//

Term evaluate_literal(Expansion *e, const char *text);
// The results of the op in `e->args`, by its decomposition.
Terms expand_op(Expansion *e, Terms operands);

#endif
