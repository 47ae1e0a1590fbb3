// tallow-nvvm-expand-math: replaces, in kernels, the few ops that neither libdevice nor LLVM has.
#include "Support/Pass.h"
#include "Target/Codegen/Elementary.h"
#include "Target/GPU/Target.h"

// libdevice's own takes only an i32. In f64 an exponent stays odd or even.
static MlirValue power_of_integer(Builder *b, MlirValue x, MlirValue y) {
  MlirType type = type_of(x);
  bool is_narrow = bit_width(type) < 64;
  MlirValue base = is_narrow ? s_cast(b, "arith.extf", x, f64_type(b)) : x;
  MlirValue power = s_binary(b, "math.powf", base, s_cast(b, "arith.sitofp", y, f64_type(b)));
  return is_narrow ? s_cast(b, "arith.truncf", power, type) : power;
}

static void expand_module(Builder *b, MlirOperation module) {
  Ops ops = only_listed(b, ops_under(b, module), "math.fpowi math.ipowi math.isnormal");
  for (int i = 0; i < ops.count; i++) {
    MlirOperation op = ops.at[i];
    move_before(b, op);
    MlirValue x = operand(op, 0), expanded;
    if (op_is(op, "math.isnormal"))
      expanded = is_normal(b, x);
    else if (op_is(op, "math.fpowi"))
      expanded = power_of_integer(b, x, operand(op, 1));
    else
      expanded = integer_power(b, x, operand(op, 1));
    replace_op(op, VALUES(expanded));
  }
}

const PassInfo nvvm_expand_math_pass = {
    "tallow-nvvm-expand-math", .summary = "Expand the functions that libdevice and LLVM lack",
    .for_each = device_modules_in, .apply = expand_module, .needs_module = true};
