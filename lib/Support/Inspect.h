// Short names for reading IR. Nothing here changes it.
#ifndef TALLOW_SUPPORT_INSPECT_H
#define TALLOW_SUPPORT_INSPECT_H

#include "Support/Builder.h"

//===- Ops -----------------------------------------------------------------------------------===//

const char *op_name(MlirOperation op);
bool op_is(MlirOperation op, const char *name);            // false for a null op
bool op_in_dialect(MlirOperation op, const char *dialect); // false for a null op
// Whether it is in a list such as "arith.addf math.", where a final dot stands for a whole dialect.
bool is_listed(MlirOperation op, const char *names);

static inline int operand_count(MlirOperation op) { return (int)mlirOperationGetNumOperands(op); }
static inline int result_count(MlirOperation op) { return (int)mlirOperationGetNumResults(op); }
static inline MlirValue operand(MlirOperation op, int i) { return mlirOperationGetOperand(op, i); }
static inline MlirValue result(MlirOperation op, int i) { return mlirOperationGetResult(op, i); }
Values operands_of(Builder *b, MlirOperation op);
Values operands_from(Builder *b, MlirOperation op, int first);
Values results_of(Builder *b, MlirOperation op);
Values operand_segment(Builder *b, MlirOperation op, int segment);

MlirAttribute get_attr(MlirOperation op, const char *name); // null when absent
// One attribute of a function's argument (`list` is "arg_attrs") or result ("res_attrs"), or null.
MlirAttribute get_signature_attr(MlirOperation function, const char *list, int position,
                                 const char *name);
// The numbers in an `array<i64>`, an `array<i32>`, a dense or a plain array. Null has none.
Ints attr_ints(Builder *b, MlirAttribute attr);
int64_t attr_int(MlirAttribute attr);
const char *attr_string(MlirAttribute attr); // of a string or a flat symbol reference

MlirBlock region_block(MlirOperation op, int region); // the region's first block
static inline MlirBlock body_of(MlirOperation op) { return region_block(op, 0); }
Values arguments_of(Builder *b, MlirBlock block);
Values yielded_values(Builder *b, MlirBlock block); // the operands of its terminator

bool is_public(MlirOperation function);

// These are snapshots, so the IR may change while the caller goes through them.
Ops ops_in(Builder *b, MlirBlock block);
Ops ops_under(Builder *b, MlirOperation root);    // at any depth, in pre-order
Ops functions_in(Builder *b, MlirOperation root); // with bodies; `root` itself if it is one
Ops users_of(Builder *b, MlirValue value);        // one entry for each use
Ops only_listed(Builder *b, Ops ops, const char *names);

//===- Values and types ----------------------------------------------------------------------===//

static inline MlirType type_of(MlirValue value) { return mlirValueGetType(value); }
static inline bool same_value(MlirValue x, MlirValue y) { return x.ptr == y.ptr; }
static inline bool same_type(MlirType x, MlirType y) { return x.ptr == y.ptr; }
MlirOperation definer(MlirValue value); // null for a block argument
MlirBlock block_of(MlirValue value);
bool is_used(MlirValue value);
// Whether the value is a scalar integer `arith.constant`, and which. An i1 gives 0 or 1.
bool constant_int(MlirValue value, int64_t *number);
Types types_of(Builder *b, Values values);
bool any_value(Values values, bool (*holds)(MlirValue value));

bool is_tensor(MlirValue value);      // a ranked builtin one
MlirType element_type(MlirType type); // the type itself, unless it is shaped
static inline MlirType element_of(MlirValue value) { return element_type(type_of(value)); }
int rank_of(MlirValue value);
Ints shape_of_type(Builder *b, MlirType type); // with DYNAMIC for unknown sizes
static inline Ints shape_of(Builder *b, MlirValue value) {
  return shape_of_type(b, type_of(value));
}

bool has_static_shape(MlirValue value);
int64_t element_count(Builder *b, MlirValue value); // DYNAMIC if unknown; at most INT64_MAX

// These look at the element of a shaped type.
bool is_float(MlirType type);
bool is_half(MlirType type); // f16 or bf16
bool is_complex(MlirType type);
int bit_width(MlirType type); // 64 for index

//===- Text -----------------------------------------------------------------------------------===//

// The position of `word` in a list such as "mean|sum" or "aten.view aten.reshape", or -1.
int find_word(const char *words, const char *word);
const char *type_text(Builder *b, MlirType type);
const char *op_text(Builder *b, MlirOperation op); // in generic form, without locations
// "file:line", or empty. The file is relative to its package, so it tells nothing of this machine.
const char *source_line(Builder *b, MlirLocation place);
// The name that a location such as `"layers.3.mlp"(...)` has, or empty.
const char *module_name(MlirLocation place);

#endif
