// Takes a loop with ATTR_SCAN apart, so that its terms can be combined in another order.
#ifndef TALLOW_ANALYSIS_SCAN_H
#define TALLOW_ANALYSIS_SCAN_H

#include "Support/Inspect.h"

enum { ACC = 1, ACC_ARGUMENT = 2, ACC_OPERAND = 4 }; // of a loop that carries a tensor first

bool is_scan(MlirOperation loop);
MlirValue next_acc(MlirOperation loop);
// What an iteration brings to the accumulator: the value of its type that comes in from the side.
MlirValue term_of(MlirOperation loop);

#endif
