// f16 uses the target's conversions. bf16 is the upper half of an f32, so it needs only integers.
#include "Target/Codegen/Half.h"
#include "Support/Inspect.h"
#include "Support/Scalar.h"

#include <math.h>
#include <mlir-c/BuiltinTypes.h>

MlirValue half_from_bits(Builder *b, MlirValue bits, MlirType half) {
  if (mlirTypeIsAF16(half))
    return s_cast(b, "arith.extf", s_cast(b, "arith.bitcast", bits, half), f32_type(b));
  MlirValue word = s_cast(b, "arith.extui", bits, int_type(b, 32));
  return s_cast(b, "arith.bitcast", s_with_int(b, "arith.shli", word, 16), f32_type(b));
}

MlirValue half_to_bits(Builder *b, MlirValue value, MlirType half) {
  if (mlirTypeIsAF16(half))
    return s_cast(b, "arith.bitcast", s_cast(b, "arith.truncf", value, half), int_type(b, 16));
  MlirValue word = s_cast(b, "arith.bitcast", value, int_type(b, 32));
  return s_cast(b, "arith.trunci", s_with_int(b, "arith.shrui", word, 16), int_type(b, 16));
}

MlirValue round_to_half(Builder *b, MlirValue value, MlirType half) {
  if (mlirTypeIsAF16(half))
    return s_cast(b, "arith.extf", s_cast(b, "arith.truncf", value, half), f32_type(b));
  MlirValue word = s_cast(b, "arith.bitcast", value, int_type(b, 32));
  MlirValue is_odd = s_with_int(b, "arith.andi", s_with_int(b, "arith.shrui", word, 16), 1);
  word = s_add(b, s_with_int(b, "arith.addi", word, 0x7FFF), is_odd);
  MlirValue rounded =
      s_cast(b, "arith.bitcast", s_with_int(b, "arith.andi", word, -0x10000), f32_type(b));
  MlirValue nan = s_float(b, type_of(value), NAN);
  return s_select(b, s_is_nan(b, value), nan, rounded);
}
