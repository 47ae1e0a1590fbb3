// What the shim and the C side of the torch, torch_c and tallow dialects give each other.
//
// The MLIR C API cannot define ops or types. The shim defines them from the rows below, and calls
// back for everything that knows what an op or a type means.
#ifndef TALLOW_SHIM_DIALECT_H
#define TALLOW_SHIM_DIALECT_H

#include <mlir-c/IR.h>
#include <mlir-c/Rewrite.h>

#ifdef __cplusplus
extern "C" {
#endif

//===- Types --------------------------------------------------------------------------------===//

typedef enum {
  FORM_PLAIN,     // int
  FORM_TENSOR,    // vtensor<[2,?],f32>
  FORM_CONTAINER, // tuple<int, float>
} TypeForm;

typedef struct {
  const char *mnemonic;
  TypeForm form;
  int arity; // how many types a container holds; 0 for any number
} TypeInfo;

// The parameters of a type. Those that its form lacks are zero.
typedef struct {
  int kind; // its row in `torch_types`
  bool ranked;
  int rank, dtype, contained_count;
  const int64_t *sizes;
  const MlirType *contained;
  MlirAttribute encoding;
} TypeParts;

// From the shim.
MlirType type_from_parts(MlirContext context, TypeParts parts);
const TypeParts *parts_of_type(MlirType type); // null outside the dialect

// From C. Row 0 of the table is unused, and a null mnemonic after it ends the table.
extern const TypeInfo torch_types[];
// A null element stands for `unk`. Returns null, or why the element cannot be a dtype.
const char *read_dtype(MlirType element, int *dtype);
MlirType dtype_element(MlirContext context, int dtype); // the reverse

//===- Ops ----------------------------------------------------------------------------------===//

enum { MAX_OP_ATTRIBUTES = 3 };

typedef enum {
  TRAIT_CONSTANT = 1,
  TRAIT_TERMINATOR = 2,
  TRAIT_CONTROL_FLOW = 4, // each region is one block, and the op's effects are theirs
  TRAIT_SIMPLIFIES = 8,   // `simplify_torch_op` is its canonicalization pattern
} Trait;

typedef struct {
  const char *name;
  // The text after the op's name, or null if it has only the generic form. Syntax.cpp lists the
  // `$directives`; everything else stands for itself.
  const char *syntax;
  const char *attributes[MAX_OP_ATTRIBUTES]; // sorted, which is their order in bytecode
  unsigned traits;
} OpInfo;

typedef enum { EFFECT_READ = 1, EFFECT_WRITE = 2, EFFECT_ALLOCATE = 4 } Effect;

// One result of a fold: a constant or an existing value.
typedef struct {
  MlirAttribute constant;
  MlirValue value;
} Folded;

// From C.
bool describe_torch_op(int index, OpInfo *info); // false past the last op
bool verify_torch_op(MlirOperation op);
unsigned torch_op_effects(MlirOperation op);
// `constants` has one entry for each operand, null where it is not constant.
bool fold_torch_op(MlirOperation op, const MlirAttribute *constants, Folded *results);
bool simplify_torch_op(MlirOperation op, MlirRewriterBase rewriter);
// The name of the constant op that gives `type` from a fold's attribute, or null.
const char *constant_op_for(MlirType type);
// Writes the name that the op's result has in text, such as "int3", or leaves `name` empty.
void name_torch_result(MlirOperation op, char *name, size_t capacity);
// `!torch.tensor<...>` for `!torch.vtensor<...>` and the reverse; any other type itself.
MlirType twin_tensor_type(MlirType type);

//===- Attributes ---------------------------------------------------------------------------===//

typedef enum { ON_OP = 1, ON_ARGUMENT = 2, ON_RESULT = 4 } AttributePlace;

typedef struct {
  MlirOperation op;
  AttributePlace place;
  int position; // of a function's argument or result
  const char *name;
  MlirAttribute value;
} AttributeUse;

// From C. It is asked about every attribute whose name starts with "tallow.".
bool verify_tallow_attribute(AttributeUse use);

#ifdef __cplusplus
}
#endif

#endif
