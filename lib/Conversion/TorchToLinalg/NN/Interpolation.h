// What resizing and grid sampling have in common.
#ifndef TALLOW_CONVERSION_TORCHTOLINALG_NN_INTERPOLATION_H
#define TALLOW_CONVERSION_TORCHTOLINALG_NN_INTERPOLATION_H

#include "Conversion/Builders/Nest.h"

// The weights of the elements around a point that lies `fraction` past a whole index. Two taps are
// linear and start at that index. Four are cubic and start one before it.
Values tap_weights(Builder *b, int taps, MlirValue fraction);
Size scaled_at_run_time(Builder *b, Size size, MlirValue factor); // by an f64, rounding down

#endif
