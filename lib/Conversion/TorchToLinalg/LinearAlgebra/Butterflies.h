// Fast Fourier transforms of a fixed length with small factors, in the signal's own precision.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_BUTTERFLIES_H
#define TALLOW_CONVERSION_TORCHTOLINALG_LINEARALGEBRA_BUTTERFLIES_H

#include "Conversion/Builders/Nest.h"

typedef enum { FORWARD = -1, INVERSE = 1 } Sign;

// exp(2 pi i * sign * numerator / denominator), in complex128
MlirValue s_root_of_unity(Builder *b, MlirValue numerator, Size denominator, Sign sign);
// Those of the first `count` numerators.
Tensor t_roots_of_unity(Builder *b, Size count, Size denominator, Sign sign, Dtype dtype);

bool has_butterflies(Size length);

// Transforms as they lie after their last pass.
typedef struct {
  Tensor blocks; // [batch, block of rows, two parts of each bin, row in the block]
  Tensor places; // of each bin, along the third of those dims
  Size rows;
  int64_t split; // a long transform lies in so many rows, which take its bins in turn
} Spectra;

// `signals` is [batch, rows, 2 * length]: real and imaginary parts in turn.
Spectra t_spectra(Builder *b, Tensor signals, Sign sign);
// In a map whose first two loops are the batch and the rows. `part` is 0 or 1.
MlirValue read_bin_part(Builder *b, const Spectra *s, MlirValue bin, MlirValue part);
MlirValue read_bin(Builder *b, const Spectra *s, MlirValue bin);

// The same for complex [batch, rows, length].
Tensor t_butterflies(Builder *b, Tensor x, Sign sign);

#endif
