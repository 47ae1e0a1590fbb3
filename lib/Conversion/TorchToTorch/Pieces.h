// Turns an element of the list that `split`, `chunk` or `unbind` gives into a slice or a select.
#ifndef TALLOW_CONVERSION_TORCHTOTORCH_PIECES_H
#define TALLOW_CONVERSION_TORCHTOTORCH_PIECES_H

#include "Support/Builder.h"

bool cuts_into_pieces(MlirOperation op);
// Whether `pick` unpacks the list of `cut`, or takes an element whose place can be worked out.
bool picks_pieces(MlirOperation cut, MlirOperation pick);
// For each result of `pick`, an op that takes it straight from the operand of `cut`.
Ops build_pieces(Builder *b, MlirOperation cut, MlirOperation pick);

#endif
