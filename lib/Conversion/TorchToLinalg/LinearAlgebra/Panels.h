// Batched matrices in panels of columns, which the factorisations and solvers update in place.
//
// Their loops go down one column at a time. No column touches another, so a back end gives each
// panel a task, and each of its columns a lane.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_PANELS_H
#define TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_PANELS_H

#include "Conversion/Builders/Nest.h"

enum { MAX_BLOCK_ROWS = 8 }; // whose accumulators fit the registers

typedef struct {
  Tensor x;           // [batch, panel, row, column in the panel], padded with zeros
  Size rows, columns; // of a matrix
  int block_rows;     // the padded rows are a multiple of this
} Panels;

Panels to_panels(Builder *b, Tensor matrices);
Tensor from_panels(Builder *b, const Panels *panels);

//===- Loops --------------------------------------------------------------------------------===//

typedef LIST(Tensor *) Updated;
#define UPDATED(...) LITERAL(Updated, Tensor *, __VA_ARGS__)

// A loop that carries some tensors, and keeps their variables at the current version.
typedef struct {
  Control loop;
  Updated tensors;
} Range;

// Gives the counter.
MlirValue begin_range(Builder *b, Range *range, MlirValue first, MlirValue end, Updated tensors);
void end_range(Builder *b, Range *range);

typedef struct {
  Tensor *x; // as in `Panels`
  MlirValue batch, panel, lane;
} Column;

MlirValue read_row(Builder *b, Column column, MlirValue row);
void write_row(Builder *b, Column column, MlirValue row, MlirValue element);

// The loops over all columns of all matrices.
Column begin_columns(Builder *b, Nest *nest, Panels *panels);
void end_columns(Builder *b, Nest *nest, Column column);
// The loop over the columns that share a panel with this one. `end_range` ends it.
Column begin_neighbours(Builder *b, Range *range, Column column);

//===- Factorisations -----------------------------------------------------------------------===//

typedef struct {
  Panels matrix;
  Tensor marks; // [batch, step]: a number for each column that is cleared, such as its pivot
  // Of the current panel:
  Tensor factors;       // [batch, column in the panel, row]: what other columns need of a column
  MlirValue first, end; // the steps, each of which clears a column below the diagonal
} Factorization;

typedef struct {
  // Takes a step within the panel, whose column this is. It may write to `marks` and `factors`.
  void (*clear)(Builder *b, Factorization *f, Column column, MlirValue step);
  // Takes all the steps of the panel in a column that lies to its right.
  void (*update)(Builder *b, Factorization *f, Column column);
  Dtype mark;
} FactorMethod;

// A right-looking, blocked factorisation.
Factorization factor_by_panels(Builder *b, Tensor matrices, FactorMethod method);

#endif
