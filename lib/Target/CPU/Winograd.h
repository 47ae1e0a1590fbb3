// Winograd's F(2×2, 3×3): a convolution that makes a patch of 2×2 results from 4×4 inputs with 16
// multiplications in place of 36. Unlike larger patches, it can be as accurate as the plain sum.
//
// The IR keeps the plain convolution. Its filter is every second element of a 5×5 one, in which the
// elements between are (g0 + g1 + g2) / 2 and (g0 - g1 + g2) / 2, along each side. The kernel reads
// all but the middle row and column of that.
#ifndef TALLOW_TARGET_CPU_WINOGRAD_H
#define TALLOW_TARGET_CPU_WINOGRAD_H

#include "Target/CPU/Matmul.h"

enum { FILTER_SIDE = 3, SPREAD_FILTER_SIDE = 5 };

// Whether it is an f32 convolution with a 3×3 window, no strides, no dilation and no groups. If so,
// the window is `c->depth`'s first two loops, and slides along the last two of `c->rows`.
bool has_winograd_form(Builder *b, const Generic *g, const Contraction *c);
// The 5×5 filter.
MlirValue spread_filter(Builder *b, const Generic *g, const Contraction *c);
// The 3×3 filter within `spread`.
MlirValue plain_filter(Builder *b, const Generic *g, const Contraction *c, MlirValue spread);

// The element at `p->loops`, which is `acc` unless the method has lost more than a plain sum
// would. `largest_product` is the greatest magnitude among the 16 products of its patch.
MlirValue checked_acc(Product *p, MlirValue acc, MlirValue largest_product);

#endif
