// Works out where each piece of a cut tensor lies, and runs torch-recompose-complex-ops.
#include "Conversion/TorchToTorch/Pieces.h"
#include "Conversion/TorchToTorch/Build.h"
#include "Conversion/TorchToTorch/Passes.h"

typedef enum { NOT_A_CUT = -1, UNBIND, BY_SIZE, BY_CHUNKS, BY_SECTIONS, BY_LIST } CutKind;

static CutKind cut_kind(MlirOperation op) {
  const char *name = torch_op_name(op);
  if (torch_op_is(op, "aten.split.sizes"))
    return BY_LIST;
  static const char in_order[] =
      "aten.unbind.int aten.split.Tensor aten.chunk aten.tensor_split.sections "
      "aten.split_with_sizes";
  return name ? (CutKind)find_word(in_order, name) : NOT_A_CUT;
}

bool cuts_into_pieces(MlirOperation op) {
  return cut_kind(op) != NOT_A_CUT && !is_changed_list(result(op, 0));
}

static bool unpacks(MlirOperation pick) { return op_is(pick, "torch.prim.ListUnpack"); }

bool picks_pieces(MlirOperation cut, MlirOperation pick) {
  enum { MAX_INDEX = 1 << 12 }; // each listed size ahead of the piece takes an op to add
  int64_t index = 0;
  if (!cuts_into_pieces(cut) || (!unpacks(pick) && !torch_op_is(pick, "aten.__getitem__.t")))
    return false;
  return unpacks(pick) || cut_kind(cut) == UNBIND ||
         (match_torch_int(operand(pick, 1), &index) && index >= 0 && index < MAX_INDEX);
}

static MlirValue plus(Builder *b, MlirValue x, MlirValue y) {
  return build_int_op(b, "aten.add.int", VALUES(x, y));
}

static MlirValue dim_of(MlirOperation cut) { return operand(cut, cut_kind(cut) == UNBIND ? 1 : 2); }

static MlirValue extent_of(Builder *b, MlirOperation cut) {
  return build_int_op(b, "aten.size.int", VALUES(operand(cut, 0), dim_of(cut)));
}

// Where piece `index` starts, given where the one before it does. It may lie past the end.
static MlirValue start_of(Builder *b, MlirOperation cut, int64_t index, MlirValue previous) {
  MlirValue measure = operand(cut, 1);
  MlirValue position = build_torch_int(b, cut_kind(cut) == BY_LIST ? index - 1 : index);
  if (cut_kind(cut) == BY_LIST)
    return plus(b, previous, build_int_op(b, "aten.__getitem__.t", VALUES(measure, position)));
  if (cut_kind(cut) == BY_SIZE)
    return build_int_op(b, "aten.mul.int", VALUES(position, measure));
  MlirValue extent = extent_of(b, cut);
  if (cut_kind(cut) == BY_CHUNKS)
    extent = plus(b, extent, plus(b, measure, build_torch_int(b, -1)));
  MlirValue size = build_int_op(b, "aten.floordiv.int", VALUES(extent, measure));
  MlirValue start = build_int_op(b, "aten.mul.int", VALUES(position, size));
  if (cut_kind(cut) == BY_CHUNKS)
    return start;
  MlirValue longer = build_int_op(b, "aten.remainder.int", VALUES(extent, measure));
  return plus(b, start, build_int_op(b, "prim.min.int", VALUES(position, longer)));
}

Ops build_pieces(Builder *b, MlirOperation cut, MlirOperation pick) {
  MlirValue whole = operand(cut, 0);
  int64_t first = 0;
  if (!unpacks(pick))
    match_torch_int(operand(pick, 1), &first);
  MlirValue start = build_torch_int(b, 0);
  for (int64_t i = cut_kind(cut) == BY_LIST ? 1 : first; cut_kind(cut) != UNBIND && i <= first; i++)
    start = start_of(b, cut, i, start);
  Ops pieces = {0};
  for (int i = 0; i < result_count(pick); i++) {
    MlirType type = type_of(result(pick, i));
    MlirValue piece;
    if (cut_kind(cut) == UNBIND) {
      MlirValue index = unpacks(pick) ? build_torch_int(b, i) : operand(pick, 1);
      piece = build_typed_op(b, "aten.select.int", type, VALUES(whole, dim_of(cut), index));
    } else {
      MlirValue end = start_of(b, cut, first + i + 1, start);
      MlirValue step = build_torch_int(b, 1);
      piece = build_typed_op(b, "aten.slice.Tensor", type,
                             VALUES(whole, dim_of(cut), start, end, step));
      start = end;
    }
    PUSH(b, pieces, definer(piece));
  }
  return pieces;
}

static void require_that(Builder *b, MlirValue x, const char *comparison, MlirValue y) {
  build_torch_assert(b, build_bool_op(b, comparison, VALUES(x, y)),
                     "the tensor must be cut into as many pieces as are taken");
}

// A slice past the end is empty, where the list would have had no such element.
static void require_pieces(Builder *b, MlirOperation cut, MlirOperation pick, MlirOperation last) {
  MlirValue extent = extent_of(b, cut);
  CutKind kind = cut_kind(cut);
  if (kind == UNBIND) {
    if (unpacks(pick))
      require_that(b, extent, "aten.eq.int", build_torch_int(b, result_count(pick)));
    return;
  }
  if (unpacks(pick) || kind == BY_LIST)
    require_that(b, operand(last, 3),
                 !unpacks(pick)    ? "aten.le.int"
                 : kind == BY_LIST ? "aten.eq.int"
                                   : "aten.ge.int",
                 extent);
  if (kind == BY_SIZE || kind == BY_CHUNKS) {
    MlirValue one = build_torch_int(b, 1);
    require_that(b, operand(last, 2), "aten.lt.int",
                 build_int_op(b, "prim.max.int", VALUES(extent, one)));
  }
}

static void recompose(Builder *b, MlirOperation root, bool (*is_wanted)(MlirOperation cut)) {
  Ops ops = ops_under(b, root);
  for (int i = 0; i < ops.count; i++) {
    MlirOperation pick = ops.at[i];
    MlirOperation cut = operand_count(pick) ? definer(operand(pick, 0)) : (MlirOperation){0};
    if (!picks_pieces(cut, pick) || result_count(pick) == 0 || !is_wanted(cut))
      continue;
    move_before(b, pick);
    Ops pieces = build_pieces(b, cut, pick);
    require_pieces(b, cut, pick, pieces.at[pieces.count - 1]);
    Values values = {0};
    for (int n = 0; n < pieces.count; n++)
      PUSH(b, values, result(pieces.at[n], 0));
    replace_op(pick, values);
    if (!is_used(result(cut, 0)))
      mlirOperationDestroy(cut);
  }
}

static bool cuts_dynamic_dim(MlirOperation cut) {
  TensorInfo info = tensor_info(type_of(operand(cut, 0)));
  int64_t dim = 0;
  if (cut_kind(cut) == BY_LIST || cut_kind(cut) == BY_SECTIONS ||
      !match_torch_int(dim_of(cut), &dim) || dim < -info.sizes.count || dim >= info.sizes.count)
    return false;
  return info.sizes.at[dim < 0 ? dim + info.sizes.count : dim] == DYNAMIC;
}

void recompose_pieces(Builder *b, MlirOperation root) { recompose(b, root, cuts_into_pieces); }

void recompose_uncounted_pieces(Builder *b, MlirOperation root) {
  recompose(b, root, cuts_dynamic_dim);
}
