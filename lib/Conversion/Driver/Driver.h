// The conversion driver. It lowers a function's ops in one forward walk, not by rewrite
// patterns, so that symbolic sizes carry over from each op to the next.
#ifndef TALLOW_CONVERSION_DRIVER_DRIVER_H
#define TALLOW_CONVERSION_DRIVER_DRIVER_H

#include "Conversion/Lowering.h"
#include "Support/Map.h"

enum { ALL_STAGES = TO_LINALG | TO_ARITH | TO_TENSOR | TO_SCF };

typedef struct {
  unsigned stages;  // whose families are converted
  const char *only; // if not null, the ops to convert, each with all of its overloads
  bool signatures;  // of functions, with their calls and returns
  bool complete;    // nothing of torch may remain, so no torch_c casts are made
  bool dry_run;     // only the types matter: nothing is erased, and an unknown op is no error
} Goal;

typedef struct Conversion {
  Goal goal;
  Map rules;         // an op's name, as MLIR holds it, to its Rule
  Map items;         // a torch value to its Item
  Map originals;     // a torch_c cast to the torch value whose uses it has taken over
  Map choices;       // in a dry run, an op to its Choices
  Ops replaced;      // erased at the end, each after those that it holds
  MlirValue seed;    // null until a random op needs it
  int streams;       // of random numbers, so far
  int wrappers;      // the lists and derefines that the current `item_of` has looked through
  bool is_from_onnx; // torch-mlir's ONNX front end wrote the function
  bool failed;
  bool gave_up; // on the current op, only because an operand's type is unknown
} Conversion;

Rule find_onnx_rule(const char *op); // stands ahead of the op's own, in a function from ONNX

//===- Walk.c -------------------------------------------------------------------------------===//

void run_rule(Builder *b, Args *a, Rule rule);
// A function in a module of its own, at whose end the cursor then is, for a trial lowering of `op`.
MlirOperation begin_scratch_function(Builder *b, MlirModule scratch, MlirOperation op);
// Reports every op that it cannot convert, and then sets `failed`.
void convert_function(Builder *b, Conversion *c, MlirOperation function);
void convert_functions(Builder *b, MlirOperation root, Goal goal);

//===- Values.c -----------------------------------------------------------------------------===//

bool is_torch_type(MlirType type);
static inline bool holds_tensor(Item item) {
  return item.kind == ITEM_TENSOR || item.kind == ITEM_SPARSE;
}
// Constants, list constructors and casts, which need no lowering: `item_of` looks through them.
bool is_transparent(MlirOperation op);
Item item_of(Builder *b, Conversion *c, MlirValue value);
// From now on `value` stands for `item`. Checks the item against the value's declared type.
void define(Builder *b, Conversion *c, MlirValue value, Item item);
MlirType inferred_type(Builder *b, Tensor x);

//===- LimitedDtypes.c ----------------------------------------------------------------------===//

// Applies `require_kernel` to the op's tensors and to its `dtype` argument.
void check_limited_dtypes(Builder *b, const Args *a, Rule rule);

//===- Signatures.c, Symbols.c, Seed.c, Finite.c, Cleanup.c and RefineTypes.c ---------------===//

void convert_argument(Builder *b, Conversion *c, MlirValue argument);
void convert_call(Builder *b, Conversion *c, MlirOperation call);
void convert_return(Builder *b, Conversion *c, MlirOperation op);
// Drops the `count` original arguments, and reads the function's type off its body.
void finish_signature(Builder *b, MlirOperation function, int count);
void convert_declarations(Builder *b, MlirOperation module); // the functions with no body

// Unifies and checks the arguments' sizes, as the torch.bind_symbolic_shape ops say.
void bind_symbols(Builder *b, Conversion *c, MlirOperation function);

// Adds the seed, if there is one, to the function's type.
void declare_seed(Builder *b, const Conversion *c, MlirOperation function);

// Turns each torch_c.get_next_seed into a step of a generator whose state is an ml_program.global.
void keep_seed_in_global(Builder *b, MlirOperation module);

void avoid_infinities(Builder *b, MlirOperation root);

void erase_replaced(Ops replaced);
// For `eliminate_dead_code`. A conversion keeps every op that it does not know to be pure.
bool may_have_effect(MlirOperation op, MlirOperation part);
void erase_torch_attrs(MlirOperation op);

void refine_types(Builder *b, MlirOperation root);
void refine_shapes(Builder *b, MlirOperation root);
void refine_dtypes(Builder *b, MlirOperation root);

#endif
