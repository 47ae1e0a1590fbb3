// Fast Fourier transforms of lengths with small factors, in the signal's own precision.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_BUTTERFLIES_H
#define TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_BUTTERFLIES_H

#include "Conversion/Builders/Nest.h"

typedef enum { FORWARD = -1, INVERSE = 1 } Sign;

// exp(2 pi i * sign * numerator / denominator), in complex128
MlirValue s_root_of_unity(Builder *b, MlirValue numerator, Size denominator, Sign sign);
// Those of the first `count` numerators.
Tensor t_roots_of_unity(Builder *b, Size count, Size denominator, Sign sign, Dtype dtype);

bool has_butterflies(Size length);       // it is fixed, and all its factors are small
bool has_few_rows(Builder *b, Tensor x); // to fill a vector, along dim 1

// How a row of real numbers holds complex ones: their two parts in turn, or the real parts first.
typedef enum { INTERLEAVED, PLANAR } PartOrder;

// Transforms as they lie after their last pass.
typedef struct {
  Tensor blocks; // [batch, block of rows, two parts of each point, row in the block]
  Tensor places; // of each bin, among the points of its row
  PartOrder order;
  Tensor roots;
  MlirValue rest; // the large factors of a dynamic length, which are still to be transformed
  Size rows;
  int64_t split; // a long transform lies in so many rows, which take its bins in turn
} Spectra;

// `signals` is [batch, rows, 2 * length].
Spectra t_spectra(Builder *b, Tensor signals, PartOrder order, Sign sign);
// In a map whose first two loops are the batch and the rows. `part` is 0 or 1.
MlirValue read_bin_part(Builder *b, const Spectra *s, MlirValue bin, MlirValue part);
MlirValue read_bin(Builder *b, const Spectra *s, MlirValue bin);

// The whole transform of complex [batch, rows, length]. A dynamic length may have any factors.
Tensor t_butterflies(Builder *b, Tensor x, Sign sign);

#endif
