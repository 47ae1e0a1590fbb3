// The interface of a lowering: how it reads an op's arguments, gives its results, and is
// registered.
//
// A lowering computes its results' shapes and dtypes from its operands, and never reads the
// declared types. So it is also the op's type inference.
#ifndef TALLOW_CONVERSION_LOWERING_H
#define TALLOW_CONVERSION_LOWERING_H

#include "Conversion/Builders/Loops.h"
#include "Support/Control.h"

//===- Values -------------------------------------------------------------------------------===//

typedef enum {
  ITEM_NONE,
  ITEM_TENSOR,
  ITEM_SPARSE,
  ITEM_INT,
  ITEM_NUMBER,
  ITEM_TEXT,
  ITEM_LIST
} ItemKind;

typedef LIST(struct Item) Items;
#define ITEMS(...) LITERAL(Items, Item, __VA_ARGS__)

// What the conversion knows of a torch value, like PyTorch's IValue. Lists, strings and None exist
// only at compile time.
typedef struct Item {
  ItemKind kind;
  Tensor tensor;    // also of ITEM_SPARSE, and of ITEM_NUMBER: a bool, a float or a complex
  Size size;        // of ITEM_INT
  const char *text; // of ITEM_TEXT, which is a string or a device
  Items items;      // of ITEM_LIST, which is a list or a tuple; or a quantised tensor's parameters
} Item;

Item tensor_item(Builder *b, Tensor x);     // takes a sparse tensor or a number too
Tensor item_operand(Builder *b, Item item); // a tensor or a number; absent for None

//===- Arguments ----------------------------------------------------------------------------===//

typedef struct {
  MlirOperation op;
  const Schema *schema; // null for the few ops that PyTorch has none for
  int variant;          // from the op's `Lowering`
  Items results;
  struct Conversion *conversion;
  Items operands; // in place of those of `op`, under `apply_op`
} Args;

// Arguments go by their names in PyTorch's schema. "self|input" is whichever of the two this
// overload has. One that it does not have at all counts as None.
bool has_arg(Builder *b, const Args *a, const char *name); // and it is not None
Item arg_item(Builder *b, const Args *a, const char *name);
Item operand_item(Builder *b, const Args *a, int position);
Items all_operands(Builder *b, const Args *a);

Tensor arg_tensor(Builder *b, const Args *a, const char *name);
Tensor arg_ranked(Builder *b, const Args *a, const char *name, int least_rank, int most_rank);
Tensor arg_optional(Builder *b, const Args *a, const char *name); // a tensor that may be absent
Tensor arg_operand(Builder *b, const Args *a, const char *name);  // a tensor or a number
Tensors arg_tensors(Builder *b, const Args *a, const char *name); // each may be absent, if optional

// These may be known only at run time. A list of one is repeated to the length in the schema.
Tensor arg_number_or(Builder *b, const Args *a, const char *name, double otherwise);
Size arg_size(Builder *b, const Args *a, const char *name);
Size arg_size_or(Builder *b, const Args *a, const char *name, Size otherwise);
Sizes arg_sizes(Builder *b, const Args *a, const char *name); // empty for None; takes an int too
Shape arg_shape(Builder *b, const Args *a, const char *name);

// These must be constants.
int64_t arg_int(Builder *b, const Args *a, const char *name);
int64_t arg_int_or(Builder *b, const Args *a, const char *name, int64_t otherwise);
Ints arg_ints(Builder *b, const Args *a, const char *name); // empty for None; takes an int too
double arg_float(Builder *b, const Args *a, const char *name);
double arg_float_or(Builder *b, const Args *a, const char *name, double otherwise);
bool arg_flag(Builder *b, const Args *a, const char *name);        // false for None
const char *arg_text(Builder *b, const Args *a, const char *name); // "" for None
// The position of a string argument among `choices`, as in "mean|sum". None is the empty choice.
int arg_choice(Builder *b, const Args *a, const char *name, const char *choices);
int arg_dim(Builder *b, const Args *a, const char *name, int rank);
Dims arg_dims(Builder *b, const Args *a, const char *name, int rank); // all, if None or empty
Dtype arg_dtype(Builder *b, const Args *a, const char *name, Dtype otherwise);
int spatial_dims(const Args *a); // the 2 of aten.max_pool2d; 0 if the op's name has no such number
// Checks the `layout` argument of an op that makes a tensor, and gives its `dtype` argument.
Dtype arg_tensor_options(Builder *b, const Args *a, Dtype otherwise);

//===- Results ------------------------------------------------------------------------------===//

void give(Builder *b, Args *a, Tensor x); // the next result: a tensor or a number
void give_size(Builder *b, Args *a, Size x);
void give_list(Builder *b, Args *a, Tensors list);
// Gives None in place of each gradient that the `output_mask` argument does not ask for.
void give_gradients(Builder *b, Args *a, Tensors gradients);
void give_item(Builder *b, Args *a, Item item);

// Lowers the op of that name on `operands`, which follow its schema, and returns its results.
Items apply_op(Builder *b, const Args *a, const char *name, Items operands);

// For ops with regions. Moves the ops of `block` to the cursor, converts them with `arguments` in
// place of the block's own, and returns the operands of its terminator.
Items convert_region(Builder *b, const Args *a, MlirBlock block, Items arguments);
// The builtin type for a torch type, and the two ways between an item and a value of that type.
MlirType convert_type(Builder *b, MlirType torch_type);
MlirValue item_to_builtin(Builder *b, Item item, MlirType torch_type);
Item item_from_builtin(Builder *b, MlirValue value, MlirType torch_type);

// An scf.if on items. Each call moves the cursor on: into a branch, into the other, and out.
typedef struct {
  Control control;
  Cursor then_end;
  Items then_items;
} Branch;

Branch begin_branch(Builder *b, MlirValue condition);
void begin_other_branch(Builder *b, Branch *branch, Items then_items);
Items end_branch(Builder *b, Branch *branch, Items else_items);

//===- Randomness ---------------------------------------------------------------------------===//

// The key and the counter from which one execution of a random op draws.
typedef struct {
  MlirValue seed; // the i64 argument that the function gains
  int number;     // of the op within its function
  Values trips;   // the i64 iteration number of each loop around the op
} RandomStream;

RandomStream open_random_stream(Builder *b, const Args *a);

typedef struct {
  Tensor output, kept;
} Dropout;

Dropout t_dropout(Builder *b, const Args *a, Tensor x, Tensor p); // it heeds the `train` argument

//===- Tables -------------------------------------------------------------------------------===//

// The passes convert-torch-to-linalg, -to-arith, -to-tensor and -to-scf.
typedef enum { TO_LINALG = 1, TO_ARITH = 2, TO_TENSOR = 4, TO_SCF = 8 } Stage;

// A row of a family's table: some ops, and one of the two functions, or none to drop them.
typedef struct {
  const char *ops;                            // as in "aten.view aten.reshape"
  Tensor (*lower)(Builder *b, const Args *a); // for an op with one result
  void (*general)(Builder *b, Args *a);       // for any other: it calls `give` on each
  int variant;                                // tells apart the rows that share a function
} Lowering;

// A file's table of ops, which Registry.c lists. Its rows are `Lowering`s, unless it has a `drive`
// function. That lowers every op, from rows of the family's own type, which also start with `ops`.
typedef struct {
  const char *name;
  unsigned stages;
  const void *rows;
  int row_count;
  size_t row_bytes;
  void (*drive)(Builder *b, Args *a, const void *row);
  bool takes_limited_dtypes; // in all its ops: see LimitedDtypes.c
  bool reads_definers;       // it looks at the ops that gave its operands, so it has no trials
} Family;

#define ROWS(table) .rows = (table), .row_count = COUNT(table), .row_bytes = sizeof((table)[0])

// Where an op is in the tables.
typedef struct {
  const Family *family; // null if the op has no lowering
  const void *row;
} Rule;

Rule find_rule(const char *op);
Rule find_rule_in(const Family *family, const char *op);
Rule find_sparse_rule(const char *op);    // replaces the op's own when an operand is sparse
Rule find_quantized_rule(const char *op); // likewise, when one is quantised
bool is_pointwise(Rule rule);

// Refuses an 8-bit float or a wider unsigned integer, unless the op can compute in it.
void require_kernel(Builder *b, const char *op, Dtype dtype);

#endif
