// Lists the view ops, and carries a write to a view back to the tensor that it was taken from.
#include "Conversion/ValueSemantics/ValueSemantics.h"

static MlirValue replay_as(Builder *b, MlirOperation view, MlirValue source, MlirType type) {
  Values operands = operands_of(b, view);
  operands.at[0] = source;
  return result(build_like(b, view, operands, TYPES(type)), 0);
}

MlirValue replay_view(Builder *b, MlirOperation view, MlirValue source) {
  return replay_as(b, view, source, type_of(result(view, 0)));
}

//===- Inverses ------------------------------------------------------------------------------===//

typedef struct {
  MlirOperation view;
  MlirValue source, written; // the old value of its operand, and the new one of its result
  const char *op;            // from its row
} Step;

static MlirValue unchanged(Builder *b, Step s) {
  return build_torch_cast(b, s.written, type_of(s.source));
}

static MlirValue reshape_back(Builder *b, Step s) {
  return build_typed_op(b, "aten.reshape_as", type_of(s.source), VALUES(s.written, s.source));
}

static MlirValue repeat(Builder *b, Step s) {
  return replay_as(b, s.view, s.written, type_of(s.source));
}

static MlirValue undo(Builder *b, Step s) {
  return build_typed_op(b, s.op, type_of(s.source), VALUES(s.written));
}

static MlirValue view_back(Builder *b, Step s) {
  MlirValue dtype = build_int_op(b, "prim.dtype", VALUES(s.source));
  return build_typed_op(b, "aten.view.dtype", type_of(s.source), VALUES(s.written, dtype));
}

static MlirValue move_back(Builder *b, Step s) {
  return build_typed_op(b, torch_op_name(s.view), type_of(s.source),
                        VALUES(s.written, operand(s.view, 2), operand(s.view, 1)));
}

// Whether the op has a constant permutation, and the one that undoes it.
static bool find_inverse_order(Builder *b, MlirOperation permute, Ints *inverse) {
  MlirOperation list = definer(operand(permute, 1));
  if (!op_is(list, "torch.prim.ListConstruct"))
    return false;
  int rank = operand_count(list);
  *inverse = (Ints){NEW(b, int64_t, rank), rank};
  for (int d = 0; d < rank; d++) {
    int64_t dim = 0;
    if (!match_torch_int(operand(list, d), &dim) || dim < -rank || dim >= rank)
      return false;
    inverse->at[dim < 0 ? dim + rank : dim] = d;
  }
  return true;
}

static bool has_constant_order(Builder *b, MlirOperation permute) {
  return find_inverse_order(b, permute, &(Ints){0});
}

static MlirValue permute_back(Builder *b, Step s) {
  Ints order = {0};
  find_inverse_order(b, s.view, &order);
  MlirValue list = build_int_list(b, order);
  return build_typed_op(b, "aten.permute", type_of(s.source), VALUES(s.written, list));
}

// The scatter op takes the view's own arguments.
static MlirValue scatter(Builder *b, Step s) {
  Values operands = VALUES(s.source, s.written);
  APPEND(b, operands, operands_from(b, s.view, 1));
  return build_typed_op(b, s.op, type_of(s.source), operands);
}

static bool starts_from_front(Builder *b, MlirOperation narrow) {
  (void)b;
  int64_t start = 0;
  return match_torch_int(operand(narrow, 2), &start) && start >= 0;
}

static MlirValue scatter_narrow(Builder *b, Step s) {
  MlirValue start = operand(s.view, 2);
  MlirValue end = build_int_op(b, "aten.add.int", VALUES(start, operand(s.view, 3)));
  MlirValue step = build_torch_int(b, 1);
  return build_typed_op(b, "aten.slice_scatter", type_of(s.source),
                        VALUES(s.source, s.written, operand(s.view, 1), start, end, step));
}

//===- The table -----------------------------------------------------------------------------===//

typedef struct {
  const char *ops;
  ViewKind kind;
  MlirValue (*invert)(Builder *b, Step s); // without one, elements are put back by their positions
  const char *op;
  bool (*applies)(Builder *b, MlirOperation view); // whether `invert` does; by default always
  bool changes_elements;                           // so that they have no position in the source
} ViewOp;

// Other ops that may give an alias are handled as ones whose result might overlap any operand.
static const ViewOp view_ops[] = {
    {"aten.alias aten.detach aten.positive aten.lift_fresh prims.view_of", .kind = ALWAYS_A_VIEW,
     .invert = unchanged},
    {"aten.contiguous aten.to.dtype aten.to.dtype_layout aten.to.device aten.to.other aten.type_as "
     "aten.dropout",
     .kind = VIEW_OR_COPY, .invert = unchanged},
    {"aten.view aten._unsafe_view aten.view_as aten.unflatten.int aten.unsqueeze aten.squeeze "
     "aten.squeeze.dim aten.squeeze.dims prims.squeeze prims.split_dim prims.collapse_view",
     .kind = ALWAYS_A_VIEW, .invert = reshape_back},
    {"aten.reshape aten.reshape_as aten.flatten.using_ints aten.ravel", .kind = VIEW_OR_COPY,
     .invert = reshape_back},
    {"aten.t aten.transpose.int aten.swapaxes aten.swapdims aten.mT aten.numpy_T",
     .kind = ALWAYS_A_VIEW, .invert = repeat},
    {"aten.permute prims.transpose", .kind = ALWAYS_A_VIEW, .invert = permute_back,
     .applies = has_constant_order},
    {"aten.movedim.int aten.movedim.intlist aten.moveaxis.int aten.moveaxis.intlist",
     .kind = ALWAYS_A_VIEW, .invert = move_back},
    {"aten.slice.Tensor", .kind = ALWAYS_A_VIEW, .invert = scatter, .op = "aten.slice_scatter"},
    {"aten.select.int", .kind = ALWAYS_A_VIEW, .invert = scatter, .op = "aten.select_scatter"},
    {"aten.diagonal", .kind = ALWAYS_A_VIEW, .invert = scatter, .op = "aten.diagonal_scatter"},
    {"aten.as_strided", .kind = ALWAYS_A_VIEW, .invert = scatter, .op = "aten.as_strided_scatter"},
    {"aten.narrow", .kind = ALWAYS_A_VIEW, .invert = scatter_narrow, .applies = starts_from_front},
    {"aten.expand aten.expand_as aten.broadcast_to prims.broadcast_in_dim aten.unfold "
     "aten.narrow.Tensor",
     .kind = ALWAYS_A_VIEW},
    {"aten.view_as_real", .kind = ALWAYS_A_VIEW, .invert = undo, .op = "aten.view_as_complex",
     .changes_elements = true},
    {"aten.view_as_complex", .kind = ALWAYS_A_VIEW, .invert = undo, .op = "aten.view_as_real",
     .changes_elements = true},
    {"aten.view.dtype", .kind = ALWAYS_A_VIEW, .invert = view_back, .changes_elements = true},
};

static const ViewOp *find_view_op(MlirOperation op) {
  const char *name = torch_op_name(op);
  for (int i = 0; may_give_alias(name) && i < COUNT(view_ops); i++)
    if (find_word(view_ops[i].ops, name) >= 0)
      return &view_ops[i];
  return NULL;
}

ViewKind view_kind(MlirOperation op) {
  const ViewOp *row = find_view_op(op);
  return row ? row->kind : cuts_into_pieces(op) ? VIEW_PIECES : NOT_A_VIEW;
}

//===- Writes --------------------------------------------------------------------------------===//

static MlirValue build_positions(Builder *b, MlirValue like) {
  MlirValue count = build_int_op(b, "aten.numel", VALUES(like));
  MlirValue none = build_torch_none(b);
  MlirValue flat = build_tensor_op(b, "aten.arange", VALUES(count, none, none, none, none));
  return build_typed_op(b, "aten.reshape_as", with_dtype(b, type_of(like), DTYPE_I64),
                        VALUES(flat, like));
}

// Eager refuses such a write, or gives what its order of work happens to.
static void require_no_repeats(Builder *b, MlirValue all, MlirValue positions) {
  MlirValue zeros = build_tensor_op(b, "aten.zero", VALUES(all));
  MlirValue one = build_torch_int(b, 1);
  MlirValue ones = build_tensor_op(b, "aten.fill.Scalar", VALUES(positions, one));
  MlirValue adds = build_torch_bool(b, true);
  MlirValue counts = build_tensor_op(b, "aten.put", VALUES(zeros, positions, ones, adds));
  MlirValue is_single = build_tensor_op(b, "aten.le.Scalar", VALUES(counts, one));
  MlirValue holds = build_tensor_op(b, "aten.all", VALUES(is_single));
  MlirValue message = build_torch_str(
      b, "a tensor that is written to must not have elements that share memory: clone it first");
  build_effect(b, "torch.aten._assert_async.msg", VALUES(holds, message));
}

// Takes the same views of the source's positions, and so learns where each element goes.
static MlirValue put_back(Builder *b, Ops views, MlirValue source, MlirValue written,
                          bool allows_repeats) {
  MlirValue all = build_positions(b, source);
  MlirValue positions = all;
  for (int i = 0; i < views.count; i++) {
    const ViewOp *row = find_view_op(views.at[i]);
    if (row->changes_elements)
      fail(b, "it writes through %s of %s, which is not supported", torch_op_name(views.at[i]),
           torch_op_name(views.at[0]));
    MlirType type = with_dtype(b, type_of(result(views.at[i], 0)), DTYPE_I64);
    if (row->invert != unchanged)
      positions = replay_as(b, views.at[i], positions, type);
  }
  if (!allows_repeats)
    require_no_repeats(b, all, positions);
  MlirValue adds = build_torch_bool(b, false);
  return build_typed_op(b, "aten.put", type_of(source), VALUES(source, positions, written, adds));
}

static bool has_inverse(Builder *b, MlirOperation view) {
  const ViewOp *row = find_view_op(view);
  return row->invert && (!row->applies || row->applies(b, view));
}

MlirValue write_through(Builder *b, Ops views, Values sources, MlirValue written,
                        bool allows_repeats) {
  int count = 0;
  while (count < views.count && has_inverse(b, views.at[count]))
    count++;
  if (count < views.count)
    written = put_back(b, (Ops){views.at + count, views.count - count}, sources.at[count], written,
                       allows_repeats);
  for (int i = count - 1; i >= 0; i--) {
    const ViewOp *row = find_view_op(views.at[i]);
    written = row->invert(b, (Step){views.at[i], sources.at[i], written, row->op});
  }
  return written;
}
