// tallow-nvvm-expand-math: replaces, in kernels, the few ops that neither libdevice nor LLVM has.
#include "Target/GPU/Elementary.h"
#include "Target/NVVM/Passes.h"

// libdevice's own takes only an i32. In f64 an exponent stays odd or even.
static MlirValue power_of_integer(Builder *b, MlirValue x, MlirValue y) {
  MlirType type = type_of(x);
  bool is_narrow = bit_width(type) < 64;
  MlirValue base = is_narrow ? s_cast(b, "arith.extf", x, f64_type(b)) : x;
  MlirValue power = s_binary(b, "math.powf", base, s_cast(b, "arith.sitofp", y, f64_type(b)));
  return is_narrow ? s_cast(b, "arith.truncf", power, type) : power;
}

static const struct {
  const char *op;
  Unary *unary;
  Binary *binary;
} expansions[] = {
    {"math.fpowi", .binary = power_of_integer},
    {"math.ipowi", .binary = integer_power},
    {"math.isnormal", .unary = is_normal},
};

static void expand(Builder *b, MlirOperation op) {
  for (int i = 0; i < COUNT(expansions); i++)
    if (op_is(op, expansions[i].op)) {
      move_before(b, op);
      MlirValue x = operand(op, 0);
      replace_op(op, VALUES(expansions[i].unary ? expansions[i].unary(b, x)
                                                : expansions[i].binary(b, x, operand(op, 1))));
      return;
    }
}

static void run(Builder *b, MlirOperation module, const char *const *options) {
  (void)options;
  Ops members = ops_in(b, body_of(module));
  for (int i = 0; i < members.count; i++) {
    Ops ops = op_is(members.at[i], "gpu.module") ? ops_under(b, members.at[i]) : (Ops){0};
    for (int j = 0; j < ops.count; j++)
      expand(b, ops.at[j]);
  }
}

const PassInfo nvvm_expand_math_pass = {
    "tallow-nvvm-expand-math", .summary = "Expand the functions that libdevice and LLVM lack",
    .run = run, .needs_module = true};
