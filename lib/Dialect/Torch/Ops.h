// The dialect's op tables, as its own files share them.
#ifndef TALLOW_DIALECT_TORCH_OPS_H
#define TALLOW_DIALECT_TORCH_OPS_H

#include "Dialect/Torch/Torch.h"
#include "Shim/Dialect.h"

enum { RANDOM = 1, MUTATING = 2, ALIASING = 4 };

// An op that PyTorch defines. Its lists are in PyTorch's notation: "Tensor self, int dim=0".
typedef struct {
  const char *name, *arguments, *results;
  unsigned flags;
} SchemaRow;

// An op that PyTorch has no schema for, such as a constant or a loop. Its lists may be null, may
// end in "...", for any torch values, and may hold "Builtin", for a type outside the dialect.
typedef struct {
  OpInfo info;
  const char *arguments, *results;
  void (*verify)(Builder *b, MlirOperation op); // what the lists cannot say
  int regions;                                  // -1 for any number
  unsigned effects;
} StructuralOp;

const SchemaRow *schema_row_at(int index);          // null past the last
const SchemaRow *find_schema_row(const char *name); // as `find_schema` takes it
int first_schema_row_from(const char *name);        // the index of the first not sorted before it
Parameters parse_parameters(Builder *b, const char *list);
const StructuralOp *find_structural_op(const char *full_name);

#define OBJECT_GRAPH_REFUSAL                                                                       \
  "belongs to a TorchScript module, whose objects and global slots are not supported: export the " \
  "model with torch.export, or inline its slots with torch-mlir first"

// Reports that the op is malformed, in the way that MLIR's verifiers do.
#define REJECT(b, op, ...) fail(b, "'%s' op %s", op_name(op), format(b, __VA_ARGS__))

void verify_constant(Builder *b, MlirOperation op);
void verify_literal(Builder *b, MlirOperation op);
void verify_construct(Builder *b, MlirOperation op);
void verify_unpack(Builder *b, MlirOperation op);
void verify_if(Builder *b, MlirOperation op);
void verify_loop(Builder *b, MlirOperation op);
void verify_calculation(Builder *b, MlirOperation op);
void verify_terminator(Builder *b, MlirOperation op);
void verify_text(Builder *b, MlirOperation op);
void verify_widening(Builder *b, MlirOperation op);
void verify_narrowing(Builder *b, MlirOperation op);
void verify_copy(Builder *b, MlirOperation op);
void verify_overwrite(Builder *b, MlirOperation op);
void verify_symbolic_int(Builder *b, MlirOperation op);
void verify_symbolic_shape(Builder *b, MlirOperation op);
void verify_list_change(Builder *b, MlirOperation op);
void verify_flex_attention(Builder *b, MlirOperation op);
void verify_object_graph(Builder *b, MlirOperation op);
void verify_seed(Builder *b, MlirOperation op);
void verify_builtin_cast(Builder *b, MlirOperation op);

// The constant that a scalar op such as `aten.add.int` gives for constant operands, or null.
MlirAttribute fold_scalar_op(MlirOperation op, const MlirAttribute *constants);

#endif
