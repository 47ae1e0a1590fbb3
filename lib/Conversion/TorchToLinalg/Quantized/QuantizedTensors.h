// How the lowerings of quantised tensors read and give them.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_QUANTIZED_QUANTIZEDTENSORS_H
#define TALLOW_CONVERSION_TORCHTOLINALG_QUANTIZED_QUANTIZEDTENSORS_H

#include "Conversion/TorchToLinalg/Quantized/Quantization.h"

typedef struct {
  Tensor codes;             // as plain integers
  Tensor scale, zero_point; // numbers, or vectors along `axis`; absent where they are not known
  int axis;
} Quantized;

enum { PER_TENSOR = -1 };

void give_quantized(Builder *b, Args *a, Quantized x);
Quantized read_quantized(Builder *b, Item item);
Quantized read_with_scale(Builder *b, Item item); // refuses one whose scale is not known
Quantized per_tensor(Builder *b, Quantized x);    // refuses one that is quantised per channel
Quantization quantization_of(Builder *b, Quantized x);
// Rounds a float32 tensor with the parameters of `y`, to the dtype of its codes.
Quantized quantize_like(Builder *b, Tensor x, Quantized y);

#endif
