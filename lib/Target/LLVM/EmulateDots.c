// Writes out a dot instruction as shifts, products and sums, in the lanes of its result.
#include "Target/LLVM/EmulateDots.h"
#include "Target/Description/Dots.h"

#include <mlir-c/BuiltinAttributes.h>

static const Dot *dot_of(MlirOperation call) {
  return dot_with_intrinsic(attr_string(get_attr(call, "intrin")));
}

Ops find_missing_dots(Builder *b, MlirOperation module, const CpuTarget *target) {
  Ops calls = only_listed(b, ops_under(b, module), "llvm.call_intrinsic");
  Ops missing = {0};
  for (int i = 0; i < calls.count; i++)
    if (dot_of(calls.at[i]) && !has_features(b, target, dot_of(calls.at[i])->needs))
      PUSH(b, missing, calls.at[i]);
  return missing;
}

static MlirValue shifted(Builder *b, const char *shift, MlirValue x, int distance) {
  MlirType type = type_of(x);
  MlirAttribute all = mlirDenseElementsAttrSplatGet(type, int_attr(b, bit_width(type), distance));
  MlirValue amount =
      build_value_with(b, "llvm.mlir.constant", type, (Values){0}, ATTRS({"value", all}));
  return build_value(b, shift, type, VALUES(x, amount));
}

// One of the narrow numbers that lie in each lane of `type`.
static MlirValue part_of(Builder *b, MlirValue narrow, MlirType type, int part, bool is_signed) {
  int spare = bit_width(type) - bit_width(type_of(narrow));
  MlirValue lanes = build_value(b, "llvm.bitcast", type, VALUES(narrow));
  lanes = shifted(b, "llvm.shl", lanes, spare - part * bit_width(type_of(narrow)));
  return shifted(b, is_signed ? "llvm.ashr" : "llvm.lshr", lanes, spare);
}

void emulate_dot(Builder *b, MlirOperation call) {
  DotForm form = dot_of(call)->form;
  MlirType type = type_of(result(call, 0));
  int first = operand_count(call) - 2;
  MlirValue sum = first ? operand(call, 0) : (MlirValue){0};
  move_before(b, call);
  for (int part = 0; part < bit_width(type) / bit_width(type_of(operand(call, first))); part++) {
    bool is_signed = form == SIGNED_QUADS || form == PAIRS_OF_WORDS;
    MlirValue x = part_of(b, operand(call, first), type, part, is_signed);
    MlirValue y = part_of(b, operand(call, first + 1), type, part, true);
    MlirValue product = build_value(b, "llvm.mul", type, VALUES(x, y));
    const char *add = form == PAIRS_OF_BYTES ? "llvm.intr.sadd.sat" : "llvm.add";
    sum = sum.ptr ? build_value(b, add, type, VALUES(sum, product)) : product;
  }
  replace_op(call, VALUES(sum));
}
