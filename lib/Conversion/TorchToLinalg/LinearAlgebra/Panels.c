// The layout of panels, the loops over their columns, and the steps that factorisations share.
#include "Conversion/TorchToLinalg/LinearAlgebra/Panels.h"
#include "Dialect/Tallow/Attributes.h"

enum { MAX_PANEL_COLUMNS = 16 };

// A small matrix needs no padding.
static int block_size(Size size, int most) {
  return is_fixed(size) && size.constant > 0 && size.constant < most ? (int)size.constant : most;
}

Panels to_panels(Builder *b, Tensor matrices) {
  Panels p = {.rows = matrices.shape.at[1], .columns = matrices.shape.at[2]};
  p.block_rows = block_size(p.rows, MAX_BLOCK_ROWS);
  Size height = size_times(b, size_ceil_div(b, p.rows, fixed(p.block_rows)), p.block_rows);
  Size width = fixed(block_size(p.columns, MAX_PANEL_COLUMNS));
  Size count = size_ceil_div(b, p.columns, width);
  Shape missing = SHAPE(fixed(0), size_sub(b, height, p.rows), fixed(0));
  missing.at[2] = size_sub(b, size_mul(b, count, width), p.columns);
  p.x = t_pad_zeros(b, matrices, (Shape){3}, missing);
  p.x = t_transpose(b, t_reshape(b, p.x, SHAPE(matrices.shape.at[0], height, count, width)), 1, 2);
  return p;
}

Tensor from_panels(Builder *b, const Panels *panels) {
  Tensor x = t_flatten(b, t_transpose(b, panels->x, 1, 2), 2, 4);
  return t_extract_box(b, x, whole_box(SHAPE(x.shape.at[0], panels->rows, panels->columns)));
}

//===- Loops --------------------------------------------------------------------------------===//

static Values current_versions(Builder *b, Updated tensors) {
  Values versions = {0};
  for (int i = 0; i < tensors.count; i++)
    PUSH(b, versions, tensors.at[i]->value);
  return versions;
}

static void take_versions(Updated tensors, Values versions) {
  for (int i = 0; i < tensors.count; i++)
    tensors.at[i]->value = versions.at[i];
}

MlirValue begin_range(Builder *b, Range *range, MlirValue first, MlirValue end, Updated tensors) {
  range->tensors = COPY(b, tensors);
  range->loop = begin_for(b, first, end, size_value(b, fixed(1)), current_versions(b, tensors));
  take_versions(tensors, range->loop.carried);
  return range->loop.counter;
}

void end_range(Builder *b, Range *range) {
  take_versions(range->tensors, end_control(b, &range->loop, current_versions(b, range->tensors)));
}

static MlirValue begin_whole_range(Builder *b, Range *range, Size count, Updated tensors) {
  MlirValue zero = size_value(b, fixed(0));
  return begin_range(b, range, zero, size_value(b, count), tensors);
}

MlirValue read_row(Builder *b, Column column, MlirValue row) {
  return t_extract(b, *column.x, VALUES(column.batch, column.panel, row, column.lane));
}

void write_row(Builder *b, Column column, MlirValue row, MlirValue element) {
  *column.x = t_insert(b, *column.x, VALUES(column.batch, column.panel, row, column.lane), element);
}

Column begin_columns(Builder *b, Nest *nest, Panels *panels) {
  *nest = begin_nest(b, shape_without(panels->x.shape, one_dim(2)), VALUES(panels->x.value));
  panels->x.value = nest->carried.at[0];
  return (Column){&panels->x, nest->at.at[0], nest->at.at[1], nest->at.at[2]};
}

void end_columns(Builder *b, Nest *nest, Column column) {
  column.x->value = end_nest(b, nest, VALUES(column.x->value)).at[0];
}

Column begin_neighbours(Builder *b, Range *range, Column column) {
  column.lane = begin_whole_range(b, range, column.x->shape.at[3], UPDATED(column.x));
  set_attr(range->loop.op, ATTR_DISJOINT, unit_attr(b));
  return column;
}

//===- Factorisations -----------------------------------------------------------------------===//

static void factor_panel(Builder *b, Factorization *f, FactorMethod method, MlirValue panel) {
  Updated tensors = UPDATED(&f->matrix.x, &f->marks, &f->factors);
  Range batch;
  Range steps;
  Column column = {&f->matrix.x, .panel = panel};
  column.batch = begin_whole_range(b, &batch, f->marks.shape.at[0], tensors);
  MlirValue step = begin_range(b, &steps, f->first, f->end, tensors);
  column.lane = s_sub(b, step, f->first);
  method.clear(b, f, column, step);
  end_range(b, &steps);
  end_range(b, &batch);
}

static void update_panels(Builder *b, Factorization *f, FactorMethod method, Size first) {
  Tensor *x = &f->matrix.x;
  Shape space = shape_without(x->shape, one_dim(2));
  space.at[1] = size_sub(b, space.at[1], first);
  MlirValue offset = size_value(b, first);
  Nest nest = begin_nest(b, space, VALUES(x->value));
  set_attr(nest.loops.at[1].op, ATTR_DISJOINT, unit_attr(b));
  x->value = nest.carried.at[0];
  Column column = {x, nest.at.at[0], s_add(b, offset, nest.at.at[1]), nest.at.at[2]};
  method.update(b, f, column);
  end_columns(b, &nest, column);
}

Factorization factor_by_panels(Builder *b, Tensor matrices, FactorMethod method) {
  Factorization f = {to_panels(b, matrices)};
  Shape shape = f.matrix.x.shape;
  Size width = shape.at[3];
  Size steps = size_min(b, f.matrix.rows, f.matrix.columns);
  Size count = size_ceil_div(b, steps, width);
  // The spare block keeps the factors of different columns from sharing the cache's sets.
  Size side = size_max(b, shape.at[2], size_mul(b, count, width));
  side = size_plus(b, side, size_is(count, 1) ? 0 : MAX_BLOCK_ROWS);
  f.marks = t_full(b, SHAPE(shape.at[0], steps), method.mark, 0);
  if (size_is(steps, 0))
    return f;

  Range panels;
  MlirValue panel = begin_whole_range(b, &panels, count, UPDATED(&f.matrix.x, &f.marks));
  // A loop that allocates is no kernel, so each of the two nests in it becomes one.
  f.factors = t_empty(b, SHAPE(shape.at[0], width, side), matrices.dtype);
  f.first = s_mul(b, panel, size_value(b, width));
  f.end = s_add(b, f.first, size_value(b, width));
  f.end = s_min(b, f.end, size_value(b, steps));
  factor_panel(b, &f, method, panel);
  if (!size_is(shape.at[1], 1))
    update_panels(b, &f, method, size_plus(b, size_of(b, panel), 1));
  end_range(b, &panels);
  return f;
}
