// Checks what a program assumes of where its arguments lie in memory.
#ifndef TALLOW_RUNTIME_MODULE_LAYOUT_H
#define TALLOW_RUNTIME_MODULE_LAYOUT_H

#include "module/interface.h"

// Gives the view the strides that the program needs of an argument with its sizes. False if any
// strides will do.
bool take_required_strides(const Binding *binding, TallowView *view);

// `byte_offset` is the DLTensor's.
TallowStatus check_layout(const Binding *binding, const TallowPort *declared,
                          const TallowView *view, uint64_t byte_offset);

// The program was traced as if a write to one element could not be seen in any other.
TallowStatus check_unshared(const TallowSignature *signature, const TallowView *arguments);

#endif
