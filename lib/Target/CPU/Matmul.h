// A contraction that tallow-alter-op-layout has packed, and the ops that were fused behind it.
#ifndef TALLOW_TARGET_CPU_MATMUL_H
#define TALLOW_TARGET_CPU_MATMUL_H

#include "Analysis/Contraction.h"
#include "Target/CPU/Kernel.h"
#include "Target/CPU/Microkernel.h"

typedef struct {
  Tiling t; // first, so that its callbacks can find the rest
  KernelCode *k;
  Generic g;
  Contraction c;
  MlirOperation unpack;   // through which it reads its rhs
  Indices extents, loops; // of the generic
  const Index *matrices, *panels;
  const Index *first_row, *first_column; // of the rows that `t` shares out, and of the panel
} Product;

Product read_packed_product(KernelCode *k);

// Sets some of the generic's loops from one position in all of them.
void set_loops(Product *p, Ints loops, const Index *position);
// The size of the fewest equal parts of `count` that are no larger than `most`.
int64_t even_share(const Index *count, int64_t most);
// How many columns of a panel go through the fused ops at once.
int finishing_lanes(const Product *p);
// Takes the product's element at `p->loops` through the fused ops, and stores what they give.
// `acc` leaves out its initial value.
void finish_element(Product *p, MlirValue acc);

#endif
