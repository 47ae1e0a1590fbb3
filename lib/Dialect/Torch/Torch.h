// How C code reads and builds torch IR: dtypes, types, schemas and constants.
#ifndef TALLOW_DIALECT_TORCH_TORCH_H
#define TALLOW_DIALECT_TORCH_TORCH_H

#include "Support/Builder.h"

// The types of the dialect.
typedef enum {
  NOT_TORCH,
  TORCH_VTENSOR, // a value
  TORCH_TENSOR,  // a mutable reference
  TORCH_INT,
  TORCH_FLOAT,
  TORCH_BOOL,
  TORCH_NUMBER,
  TORCH_STR,
  TORCH_NONE,
  TORCH_DEVICE,
  TORCH_GENERATOR,
  TORCH_ANY,
  TORCH_LIST,
  TORCH_OPTIONAL,
  TORCH_TUPLE,
  TORCH_UNION,
  TORCH_DICT,
  TORCH_QINT8,
  TORCH_QUINT8,
  TORCH_QINT32,
  TORCH_QINT16,
} TorchKind;

//===- Dtypes -------------------------------------------------------------------------------===//

// The values are PyTorch's ScalarType codes, which `dtype` operands hold.
typedef enum {
  DTYPE_UNKNOWN = -1,
  DTYPE_U8 = 0,
  DTYPE_I8 = 1,
  DTYPE_I16 = 2,
  DTYPE_I32 = 3,
  DTYPE_I64 = 4,
  DTYPE_F16 = 5,
  DTYPE_F32 = 6,
  DTYPE_F64 = 7,
  DTYPE_C32 = 8,
  DTYPE_C64 = 9,
  DTYPE_C128 = 10,
  DTYPE_BOOL = 11,
  DTYPE_QINT8 = 12,
  DTYPE_QUINT8 = 13,
  DTYPE_QINT32 = 14,
  DTYPE_BF16 = 15,
  DTYPE_F8E5M2 = 23,
  DTYPE_F8E4M3FN = 24,
  DTYPE_F8E5M2FNUZ = 25,
  DTYPE_F8E4M3FNUZ = 26,
  DTYPE_U16 = 27,
  DTYPE_U32 = 28,
  DTYPE_U64 = 29,
  DTYPE_F8E8M0FNU = 44,
  DTYPE_QINT16 = 63, // only torch-mlir has it
} Dtype;

// In the order of promotion.
typedef enum { CATEGORY_BOOL, CATEGORY_INT, CATEGORY_FLOAT, CATEGORY_COMPLEX } Category;

typedef struct {
  const char *name; // PyTorch's, such as "int64"
  Category category;
  int bits;             // 1 for bool; both parts of a complex number
  bool is_unsigned;     // true for bool
  bool is_storage_only; // it has no promotion rules and no arithmetic
  bool is_limited;      // few ops take it: the 8-bit floats and the wider unsigned integers
  MlirType (*float_type)(MlirContext); // of a float
  Dtype part;                          // of a complex number
  TorchKind quantized;                 // its element type, if that is the dialect's own
} DtypeInfo;

const DtypeInfo *dtype_info(int64_t code); // null for DTYPE_UNKNOWN and for a code that is no dtype

bool is_float8(Dtype dtype);
bool is_quantized(Dtype dtype); // qint8, quint8, qint16 or qint32

// As `torch.promote_types`. It is DTYPE_UNKNOWN where that raises.
Dtype promote_types(Dtype x, Dtype y);
Dtype real_dtype(Dtype dtype);    // of a complex dtype's parts; any other dtype itself
Dtype complex_dtype(Dtype dtype); // the smallest complex dtype that holds a floating one

MlirType torch_element_type(MlirContext context, Dtype dtype); // si64, ui8, i1, f32; or null
// i64, i8, i1, f32; or null. An 8-bit float is the i8 that holds its bits.
MlirType builtin_element_type(MlirContext context, Dtype dtype);
Dtype dtype_of_element(MlirType element); // takes either; a signless integer counts as signed

//===- Types --------------------------------------------------------------------------------===//

// What a tensor type knows. `!torch.vtensor` is `{.dtype = DTYPE_UNKNOWN}`.
typedef struct {
  bool ranked;
  Ints sizes; // DYNAMIC for `?`; they live as long as the context, and must not be written to
  Dtype dtype;
  MlirAttribute encoding; // a #sparse_tensor.encoding, or null
} TensorInfo;

TorchKind torch_kind(MlirType type);
bool is_torch_tensor(MlirType type); // TORCH_VTENSOR or TORCH_TENSOR
TensorInfo tensor_info(MlirType type);
Types contained_types(MlirType type); // of a list, optional, tuple, union or dict; read-only

MlirType torch_type(MlirContext context, TorchKind kind); // one with no parameters
MlirType torch_tensor_type(MlirContext context, TorchKind kind, TensorInfo info);

bool holds_kind(MlirType type, TorchKind kind); // is of that kind, or contains it at any depth
MlirType with_value_semantics(Builder *b, MlirType type); // each `tensor` in it becomes a `vtensor`

// Whether one tensor could have both types: they differ only in what one of them leaves unknown.
bool tensors_compatible(TensorInfo x, TensorInfo y);
// Whether a value of `type` may stand where `bound` is wanted. Tensors need only be compatible.
bool is_subtype(MlirType type, MlirType bound);

//===- Schemas ------------------------------------------------------------------------------===//

// PyTorch's `Tensor?[] indices` is a list of optional elements, and `int[]? dim` an optional list.
// SymInt, ScalarType, Layout and MemoryFormat are TORCH_INT; Scalar is TORCH_NUMBER; a Tensor is
// TORCH_VTENSOR, though the verifier takes a TORCH_TENSOR too.
typedef struct {
  const char *name;          // "" for a result
  const char *type;          // as PyTorch writes it, for messages
  const char *default_value; // in Python's notation; null if it has none
  TorchKind kind;            // of the value, or of its elements if it is a list
  bool is_list, is_optional, has_optional_elements;
  int length; // the 2 of `int[2]`, to which one element is repeated; else 0
} Parameter;

typedef LIST(Parameter) Parameters;

typedef struct {
  const char *name; // such as "aten.add.Tensor"
  Parameters arguments, results;
} Schema;

// "aten.add.Tensor", for both `torch.aten.add.Tensor` and `torch.operator "torch.aten.add.Tensor"`,
// and "prim.If" for `torch.prim.If`. It is null outside the dialect, and for a null op.
const char *torch_op_name(MlirOperation op);
bool torch_op_is(MlirOperation op, const char *name);

// Null if PyTorch's schema for the name is not in the table. An op that verifies and has a schema
// has one operand for each argument and one result for each result, of the kinds that it states,
// though an operand's type may be wider (`!torch.optional<int>` for `int?`). Only the ops of
// `quantized_decomposed` may lack one: `out_dtype`.
const Schema *find_schema(Builder *b, const char *name);
int argument_position(const Schema *schema, const char *names); // as in "self|input"; or -1
bool is_mutating(const char *name);    // the schema says that it writes to an operand
bool may_give_alias(const char *name); // a result may share an operand's memory, as a view does

//===- Lists --------------------------------------------------------------------------------===//

bool changes_list(MlirOperation op);             // as `aten.append.t` does its first operand
bool is_changed_list(MlirValue value);           // at any time
MlirOperation list_constructor(MlirValue value); // null unless its operands are the elements
// Whether `op` runs only once `other` is over, where both lie at some depth in `block`.
bool comes_after(MlirOperation op, MlirOperation other, MlirBlock block);

//===- Constants ----------------------------------------------------------------------------===//

// These say whether the value comes straight from a constant op of that kind.
bool match_torch_int(MlirValue value, int64_t *number);
bool match_torch_float(MlirValue value, double *number);
bool match_torch_bool(MlirValue value, bool *truth);

MlirValue build_torch_none(Builder *b);
MlirValue build_torch_int(Builder *b, int64_t number);
MlirValue build_torch_bool(Builder *b, bool truth);
MlirValue build_torch_str(Builder *b, const char *text);
MlirValue build_torch_list(Builder *b, MlirType element, Values elements);
// The value under another static type, through whichever cast leads there; or itself.
MlirValue build_torch_cast(Builder *b, MlirValue value, MlirType type);

#endif
