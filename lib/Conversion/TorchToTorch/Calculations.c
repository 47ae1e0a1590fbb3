// torch-drop-abstract-interp-calculations: unwraps each op that torch-mlir has paired with a
// calculation of its shapes or dtypes.
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"

void drop_calculations(Builder *b, MlirOperation root) {
  Ops ops = only_listed(b, ops_under(b, root), "torch.shape.calculate torch.dtype.calculate");
  for (int i = ops.count - 1; i >= 0; i--) { // the inner ones first
    MlirOperation op = ops.at[i];
    Ops body = ops_in(b, body_of(op));
    for (int j = 0; j + 1 < body.count; j++)
      mlirOperationMoveBefore(body.at[j], op);
    move_before(b, op);
    Values values = yielded_values(b, body_of(op));
    for (int n = 0; n < values.count; n++)
      values.at[n] = build_torch_cast(b, values.at[n], type_of(result(op, n)));
    replace_op(op, values);
  }
}
