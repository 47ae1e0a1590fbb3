// Ops that read or replace a regular part of a tensor, cut it into pieces, or join pieces.
#include "Conversion/Lowering.h"

// The tensor that an op cuts, and the dim along which it does.
typedef struct {
  Tensor x;
  int dim;
  Size size;
} SlicedDim;

static SlicedDim read_axis(Builder *b, const Args *a) {
  Tensor x = arg_ranked(b, a, "self", 1, MAX_RANK);
  int dim = arg_dim(b, a, "dim", x.shape.rank);
  return (SlicedDim){x, dim, x.shape.at[dim]};
}

//===- Slices -------------------------------------------------------------------------------===//

// As in Python, bounds beyond either end are moved to that end.
static Box slice_box(Builder *b, const Args *a, SlicedDim axis) {
  Size step = arg_size(b, a, "step");
  require(b, step, GT, fixed(0), "the step must be positive");
  Size start = wrap_position(b, arg_size_or(b, a, "start", fixed(0)), axis.size);
  Size end = wrap_position(b, arg_size_or(b, a, "end", axis.size), axis.size);
  start = size_min(b, size_max(b, start, fixed(0)), axis.size);
  end = size_min(b, size_max(b, end, start), axis.size);
  Box box = whole_box(axis.x.shape);
  box.start.at[axis.dim] = start;
  box.length.at[axis.dim] = size_ceil_div(b, size_sub(b, end, start), step);
  if (!surely(b, box.length.at[axis.dim], LE, fixed(1)))
    box.step.at[axis.dim] = step;
  return box;
}

static Tensor slice(Builder *b, const Args *a) {
  SlicedDim axis = read_axis(b, a);
  return t_extract_box(b, axis.x, slice_box(b, a, axis));
}

static Tensor narrow(Builder *b, const Args *a) {
  SlicedDim axis = read_axis(b, a);
  Size start = wrap_position(b, arg_size(b, a, "start"), axis.size);
  Size length = arg_shape(b, a, "length").at[0];
  require(b, start, GE, fixed(0), "`start` must be in range");
  require(b, length, LE, size_sub(b, axis.size, start), "the slice must end within the dim");
  return t_slice(b, axis.x, axis.dim, start, length);
}

static Size selected_position(Builder *b, const Args *a, SlicedDim axis) {
  Size position = wrap_position(b, arg_size(b, a, "index"), axis.size);
  require(b, position, GE, fixed(0), "the index must be in range");
  require(b, position, LT, axis.size, "the index must be in range");
  return position;
}

static Tensor select_position(Builder *b, const Args *a) {
  SlicedDim axis = read_axis(b, a);
  return t_select(b, axis.x, axis.dim, selected_position(b, a, axis));
}

// The `src` argument, which replaces a part of `x` that has this shape.
static Tensor replacement(Builder *b, const Args *a, Tensor x, Shape shape) {
  Tensor source = t_cast(b, arg_tensor(b, a, "src"), x.dtype);
  require_same_shape(b, source.shape, shape, "`src` must have the shape of the part it replaces");
  return t_with_shape(b, source, shape);
}

static Tensor slice_scatter(Builder *b, const Args *a) {
  SlicedDim axis = read_axis(b, a);
  Box box = slice_box(b, a, axis);
  return t_insert_box(b, axis.x, box, replacement(b, a, axis.x, box.length));
}

static Tensor select_scatter(Builder *b, const Args *a) {
  SlicedDim axis = read_axis(b, a);
  Box box = whole_box(axis.x.shape);
  box.start.at[axis.dim] = selected_position(b, a, axis);
  box.length.at[axis.dim] = fixed(1);
  Tensor source = replacement(b, a, axis.x, shape_without(box.length, one_dim(axis.dim)));
  return t_insert_box(b, axis.x, box, t_unsqueeze(b, source, axis.dim));
}

//===- Diagonals and windows ----------------------------------------------------------------===//

typedef struct {
  Tensor x;
  Box square;  // whose main diagonal it is
  Shape shape; // the other dims, and then the diagonal
  int rows, columns;
} Diagonal;

static Diagonal read_diagonal(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Diagonal d = {x, whole_box(x.shape)};
  d.rows = arg_dim(b, a, "dim1", x.shape.rank);
  d.columns = arg_dim(b, a, "dim2", x.shape.rank);
  if (d.rows == d.columns)
    fail(b, "`dim1` and `dim2` must differ");
  Size height = x.shape.at[d.rows];
  Size width = x.shape.at[d.columns];
  Size offset = size_max(b, arg_size(b, a, "offset"), size_times(b, height, -1));
  Size left = size_min(b, size_max(b, offset, fixed(0)), width);
  Size top = size_max(b, size_times(b, offset, -1), fixed(0));
  Size length = size_min(b, size_sub(b, height, top), size_sub(b, width, left));
  d.square.start.at[d.rows] = top;
  d.square.start.at[d.columns] = left;
  d.square.length.at[d.rows] = d.square.length.at[d.columns] = length;
  d.shape = shape_without(x.shape, one_dim(d.rows) | one_dim(d.columns));
  shape_push(b, &d.shape, length);
  return d;
}

static Tensor diagonal(Builder *b, const Args *a) {
  Diagonal d = read_diagonal(b, a);
  Ints loops = {0};
  for (int dim = 0, next = 0; dim < d.x.shape.rank; dim++)
    PUSH(b, loops, dim == d.rows || dim == d.columns ? d.shape.rank - 1 : next++);
  return t_copy_along(b, access_along(b, t_extract_box(b, d.x, d.square), loops), d.shape);
}

static Tensor diagonal_scatter(Builder *b, const Args *a) {
  Diagonal d = read_diagonal(b, a);
  Tensor square = t_extract_box(b, d.x, d.square);
  Tensor source = replacement(b, a, d.x, d.shape);
  source = t_move_dim(b, source, d.shape.rank - 1, d.rows - (d.columns < d.rows));
  source = t_unsqueeze(b, source, d.columns);
  Loops loops = begin_map(b, square.shape, square.dtype, TENSORS(source, square));
  MlirValue row = loop_index(b, d.rows);
  MlirValue on_it = s_compare(b, EQ, row, loop_index(b, d.columns));
  square = end_map(b, &loops, s_select(b, on_it, loops.in[0], loops.in[1]));
  return t_insert_box(b, d.x, d.square, square);
}

static Tensor unfold(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  int dim = arg_dim(b, a, "dimension", x.shape.rank);
  Size width = arg_shape(b, a, "size").at[0];
  Size step = arg_size(b, a, "step");
  require(b, step, GT, fixed(0), "the step must be positive");
  require(b, width, LE, dim_size(x, dim), "the window must fit in the dim");
  if (x.shape.rank == 0)
    return t_expand(b, x, SHAPE(width));
  Shape shape = x.shape;
  shape.at[dim] = size_plus(b, size_div(b, size_sub(b, shape.at[dim], width), step), 1);
  shape_push(b, &shape, width);
  if (is_empty_shape(shape))
    return t_empty(b, shape, x.dtype);
  if (!is_fixed(step)) {
    Loops loops = begin_map(b, shape, x.dtype, (Tensors){0});
    Values at = loop_indices(b, shape.rank);
    MlirValue within = at.at[--at.count];
    at.at[dim] = s_add(b, s_mul(b, at.at[dim], size_value(b, step)), within);
    return end_map(b, &loops, t_extract(b, x, at));
  }
  Access input = access_broadcast(b, x, x.shape);
  input.at[dim] = window_expr(b, dim, step.constant, x.shape.rank, 1);
  return t_copy_along(b, input, shape);
}

//===- Cutting ------------------------------------------------------------------------------===//

// A list's length cannot be dynamic. So the op that unpacks it decides, and that is checked.
static int piece_count(Builder *b, const Args *a, Size count) {
  enum { MAX_PIECES = 1 << 16 };
  Ops users = users_of(b, result(a->op, 0));
  for (int i = 0; i < users.count && !is_fixed(count); i++)
    if (op_is(users.at[i], "torch.prim.ListUnpack"))
      count = require_equal(b, count, fixed(result_count(users.at[i])),
                            "it must give as many pieces as are unpacked");
  if (!is_fixed(count))
    fail(b, "the number of pieces must be known at compile time");
  require(b, count, LE, fixed(MAX_PIECES), "the number of pieces must be within the limit");
  return (int)count.constant;
}

static void give_pieces(Builder *b, Args *a, SlicedDim axis, Sizes lengths) {
  Sizes starts = LITERAL(Sizes, Size, fixed(0));
  for (int i = 0; i < lengths.count; i++) {
    require(b, lengths.at[i], GE, fixed(0), "a piece's size must not be negative");
    require(b, lengths.at[i], LE, axis.size, "a piece must fit in the dim");
    PUSH(b, starts, size_add(b, starts.at[i], lengths.at[i]));
  }
  require(b, starts.at[lengths.count], EQ, axis.size, "the pieces' sizes must add up to the dim's");
  Tensors pieces = {0};
  for (int i = 0; i < lengths.count; i++)
    PUSH(b, pieces, t_slice(b, axis.x, axis.dim, starts.at[i], lengths.at[i]));
  give_list(b, a, pieces);
}

static void split_with_sizes(Builder *b, Args *a) {
  SlicedDim axis = read_axis(b, a);
  give_pieces(b, a, axis, arg_sizes(b, a, "split_sizes|split_size"));
}

// The last piece takes what is left. An empty dim gives `if_empty` pieces.
static void split_evenly(Builder *b, Args *a, SlicedDim axis, Size length, Size if_empty) {
  Size pieces = size_ceil_div(b, axis.size, length);
  MlirValue is_empty = size_compare(b, axis.size, EQ, fixed(0));
  int count = piece_count(b, a, size_select(b, is_empty, if_empty, pieces));
  Sizes lengths = {0};
  for (int i = 0; i < count; i++)
    PUSH(b, lengths, i + 1 < count ? length : size_sub(b, axis.size, size_times(b, length, i)));
  give_pieces(b, a, axis, lengths);
}

static void split(Builder *b, Args *a) {
  SlicedDim axis = read_axis(b, a);
  Size length = arg_size(b, a, "split_size");
  require(b, length, GE, size_min(b, axis.size, fixed(1)), "`split_size` must be positive");
  split_evenly(b, a, axis, length, fixed(1));
}

static void chunk(Builder *b, Args *a) {
  SlicedDim axis = read_axis(b, a);
  Size chunks = arg_size(b, a, "chunks");
  require(b, chunks, GT, fixed(0), "`chunks` must be positive");
  split_evenly(b, a, axis, size_ceil_div(b, axis.size, chunks), chunks);
}

// The first pieces take one more each, of what does not divide.
static void split_into_sections(Builder *b, Args *a) {
  SlicedDim axis = read_axis(b, a);
  Size sections = arg_size(b, a, "sections");
  require(b, sections, GT, fixed(0), "there must be a section");
  Sizes lengths = {0};
  for (int i = 0, count = piece_count(b, a, sections); i < count; i++)
    PUSH(b, lengths, size_div(b, size_plus(b, axis.size, count - 1 - i), fixed(count)));
  give_pieces(b, a, axis, lengths);
}

static void unbind(Builder *b, Args *a) {
  SlicedDim axis = read_axis(b, a);
  Tensors pieces = {0};
  for (int i = 0, count = piece_count(b, a, axis.size); i < count; i++)
    PUSH(b, pieces, t_select(b, axis.x, axis.dim, fixed(i)));
  give_list(b, a, pieces);
}

//===- Joining ------------------------------------------------------------------------------===//

static Tensors promoted_parts(Builder *b, const Args *a) {
  Tensors parts = arg_tensors(b, a, "tensors");
  if (parts.count == 0)
    fail(b, "it needs at least one tensor");
  Dtype dtype = parts.at[0].dtype;
  for (int i = 1; i < parts.count; i++)
    dtype = common_type(b, dtype, parts.at[i].dtype);
  for (int i = 0; i < parts.count; i++)
    parts.at[i] = t_cast(b, parts.at[i], dtype);
  return parts;
}

// A tensor of shape [0] is left out, whatever the rank of the others.
static Tensor cat(Builder *b, const Args *a) {
  Tensors given = promoted_parts(b, a);
  Tensors parts = {0};
  for (int i = 0; i < given.count; i++) {
    require_rank(b, given.at[i], "each tensor", 1, MAX_RANK);
    if (!same_shape(given.at[i].shape, SHAPE(fixed(0))))
      PUSH(b, parts, given.at[i]);
  }
  return parts.count ? t_cat(b, parts, arg_dim(b, a, "dim", parts.at[0].shape.rank)) : given.at[0];
}

static Tensor stack(Builder *b, const Args *a) {
  Tensors parts = promoted_parts(b, a);
  int rank = parts.at[0].shape.rank;
  int dim = arg_dim(b, a, "dim", rank + 1);
  for (int i = 0; i < parts.count; i++) {
    require_rank(b, parts.at[i], "each tensor", rank, rank);
    parts.at[i] = t_unsqueeze(b, parts.at[i], dim);
  }
  return t_cat(b, parts, dim);
}

static Tensor rotate(Builder *b, Tensor x, int dim, Size shift) {
  Size size = x.shape.at[dim];
  Size moved = size_mod(b, shift, size_max(b, size, fixed(1)));
  Size rest = size_sub(b, size, moved);
  Tensor tail = t_slice(b, x, dim, rest, moved);
  Tensor head = t_slice(b, x, dim, fixed(0), rest);
  return t_cat(b, TENSORS(tail, head), dim);
}

static Tensor roll(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Sizes shifts = arg_sizes(b, a, "shifts");
  Ints dims = arg_ints(b, a, "dims");
  if (shifts.count != (dims.count ? dims.count : 1))
    fail(b, "it needs one shift for each dim");
  if (dims.count == 0)
    return t_reshape(b, rotate(b, t_ravel(b, x), 0, shifts.at[0]), x.shape);
  require_rank(b, x, "`self`", 1, MAX_RANK);
  for (int i = 0; i < dims.count; i++)
    x = rotate(b, x, wrap_dim(b, dims.at[i], x.shape.rank), shifts.at[i]);
  return x;
}

// The amounts come in pairs, from the last dim backward.
static Tensor constant_pad(Builder *b, const Args *a) {
  Tensor x = arg_tensor(b, a, "self");
  Sizes amounts = arg_sizes(b, a, "pad");
  if (amounts.count % 2 != 0 || amounts.count > 2 * x.shape.rank)
    fail(b, "`pad` must hold pairs, for at most %d dims", x.shape.rank);
  Shape before = {x.shape.rank};
  Shape after = {x.shape.rank};
  for (int i = 0, d = x.shape.rank - 1; i < amounts.count; i += 2, d--) {
    before.at[d] = amounts.at[i];
    after.at[d] = amounts.at[i + 1];
  }
  return t_pad(b, x, before, after, t_checked_item(b, arg_operand(b, a, "value"), x.dtype));
}

static const Lowering rows[] = {
    {"aten.slice.Tensor aten.slice_copy.Tensor", .lower = slice},
    {"aten.narrow aten.narrow_copy", .lower = narrow},
    {"aten.select.int aten.select_copy.int", .lower = select_position},
    {"aten.slice_scatter", .lower = slice_scatter},
    {"aten.select_scatter", .lower = select_scatter},
    {"aten.diagonal aten.diagonal_copy", .lower = diagonal},
    {"aten.diagonal_scatter", .lower = diagonal_scatter},
    {"aten.unfold aten.unfold_copy", .lower = unfold},
    {"aten.split_with_sizes aten.split.sizes", .general = split_with_sizes},
    {"aten.split.Tensor aten.split_copy.Tensor", .general = split},
    {"aten.tensor_split.sections", .general = split_into_sections},
    {"aten.chunk", .general = chunk},
    {"aten.unbind.int aten.unbind_copy.int", .general = unbind},
    {"aten.cat", .lower = cat},
    {"aten.stack", .lower = stack},
    {"aten.roll", .lower = roll},
    {"aten.constant_pad_nd", .lower = constant_pad},
};

const Family slicing_family = {"slicing and joining", .stages = TO_LINALG, ROWS(rows),
                               .takes_limited_dtypes = true};
