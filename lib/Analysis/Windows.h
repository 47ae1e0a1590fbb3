// Reads and builds the offsets, sizes and strides of tensor.extract_slice and tensor.insert_slice.
#ifndef TALLOW_ANALYSIS_WINDOWS_H
#define TALLOW_ANALYSIS_WINDOWS_H

#include "Support/Inspect.h"

typedef struct {
  Values offsets, sizes, strides;
} Window;

Window read_window(Builder *b, MlirOperation op); // builds the static entries as constants
// Gives the attribute with the constants of a list, and adds the rest to `operands`.
MlirAttribute split_list(Builder *b, Values list, Values *operands, Ints *segments);
// Entries that are constants become static.
MlirValue build_extraction(Builder *b, MlirValue tensor, Window w);
MlirValue build_insertion(Builder *b, MlirValue source, MlirValue destination, Window w);

#endif
