// TorchScript's `interpolate`, which stands for one of the ops of Interpolation.c.
#include "Conversion/TorchToLinalg/Onnx/Resize.h"

// The number of spatial dims and the mode choose the op.
static Tensor interpolate(Builder *b, const Args *a) {
  enum { NEAREST, NEAREST_EXACT };
  static const char *const stems[] = {"upsample_nearest",   "_upsample_nearest_exact",
                                      "upsample_linear",    "upsample_bilinear",
                                      "upsample_trilinear", "upsample_bicubic"};
  int mode =
      find_word("nearest nearest-exact linear bilinear trilinear bicubic", arg_text(b, a, "mode"));
  if (mode < 0) // Only ONNX has it.
    return t_onnx_resize(b, a);
  Tensor input = arg_tensor(b, a, "input");
  bool smooths = arg_flag(b, a, "antialias");
  const char *op = format(b, "aten.%s%s%dd%s.vec", smooths ? "_" : "", stems[mode],
                          input.shape.rank - 2, smooths ? "_aa" : "");
  if (!find_rule(op).family)
    fail(b, "this mode cannot resize a tensor of %d dims", input.shape.rank);
  if (arg_flag(b, a, "recompute_scale_factor"))
    fail(b, "`recompute_scale_factor` is not supported: give the sizes");
  Items operands = ITEMS(tensor_item(b, input), arg_item(b, a, "size"));
  if (mode > NEAREST_EXACT)
    PUSH(b, operands, arg_item(b, a, "align_corners"));
  PUSH(b, operands, arg_item(b, a, "scale_factor"));
  return apply_op(b, a, op, operands).at[0].tensor;
}

static const Lowering rows[] = {{"aten.__interpolate.size_list_scale_list", .lower = interpolate}};

const Family resize_mode_family = {"interpolation by mode", .stages = TO_LINALG, ROWS(rows)};
