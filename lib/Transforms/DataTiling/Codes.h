// Stores 8-bit tensors of quantised codes in as few bits as their range needs.
//
// Four codes that follow one another along one dimension make a quad: an i32 with a code in each
// byte, which is what a dot instruction takes. A code's bits are split into planes of 8, 4, 2 and
// 1, so 6 bits are a plane of 4 and one of 2. A plane of p bits is a tensor of i32 in which 8 / p
// quads are laid over one another, each p bits above the last. A shift and a mask take one out
// again.
#ifndef TALLOW_TRANSFORMS_DATATILING_CODES_H
#define TALLOW_TRANSFORMS_DATATILING_CODES_H

#include "Transforms/DataTiling/Rules.h"

enum { QUAD = 4 };

typedef struct {
  int dim;        // along which quads are formed
  int64_t length; // of that dimension, after padding to whole quads or blocks
  int bits;       // that are stored
  int64_t bias;   // is subtracted from each code
  // Packing checks that the codes lie within so many bits above `least`.
  int range_bits;
  int64_t least;
  bool is_paired; // and then that they are as ATTR_PAIRED_DIM says
} CodeLayout;

// For codes in this range, which may be empty. They keep their 8 bits, and have no bias, unless
// fewer save more than their decoding costs. Else the bias is the least code.
CodeLayout code_layout(Builder *b, MlirValue codes, Ints range, int dim, int64_t block);
// The codes as quads, which are decoded from planes that are packed where the codes are defined.
MlirValue as_quads(DataTiler *p, MlirValue codes, CodeLayout layout);
// The same tensor, decoded from those quads.
MlirValue from_quads(DataTiler *p, MlirValue codes, CodeLayout layout);
// Quads that are only another way to read the codes. The dimension must hold a whole number.
MlirValue view_as_quads(DataTiler *p, MlirValue codes, int dim);

// The layout that some matmul has given these constant codes, or their equal in another function.
const CodeLayout *known_layout(DataTiler *p, MlirValue codes);
void remember_layout(DataTiler *p, MlirValue codes, CodeLayout layout);

#endif
