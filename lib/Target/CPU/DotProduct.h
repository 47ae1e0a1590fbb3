// The steps of a microkernel on quads of bytes, with whichever dot instruction its config names.
#ifndef TALLOW_TARGET_CPU_DOTPRODUCT_H
#define TALLOW_TARGET_CPU_DOTPRODUCT_H

#include "Target/Codegen/Emitter.h"
#include "Target/Description/Dots.h"

typedef struct {
  Emitter *e;
  const Dot *dot;
  const Dot *widening; // for PAIRS_OF_BYTES: the row that takes its sums to 32 bits
  MlirBlock body;
  bool has_unsigned_rhs; // else the lhs is the unsigned side
  int64_t greatest;      // of its bytes
  int narrow_steps;      // whose sums fit 16 bits
} DotProduct;

DotProduct read_dot_product(Emitter *e, const CpuTarget *target, const Config *config,
                            MlirOperation contraction);

// A tile's sums are a list: its accumulators, row by row, and after them so many more that the
// instruction needs. Those start at zero too.
int extra_sums(const DotProduct *d, int rows, int columns);

// One step along K. There is a vector of quads for each row of the lhs, which `lhs_row` emits when
// it is needed, and one for each vector of columns.
typedef struct {
  int rows;
  MlirValue (*lhs_row)(void *data, int row);
  void *data;
  Values rhs;
} QuadStep;

// Some instructions sum several steps in 16 bits first. `pending` holds those sums, and starts
// empty.
typedef struct {
  Values sums;
  int steps;
} Pending;

void add_dot_products(const DotProduct *d, QuadStep step, Values sums, Pending *pending);
void add_pending(const DotProduct *d, Values sums, Pending *pending);
// Gives the accumulators their true values.
void settle_sums(const DotProduct *d, Values sums, int rows, int columns);

#endif
