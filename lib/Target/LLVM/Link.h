// Turns an object file into a shared object.
#ifndef TALLOW_TARGET_LLVM_LINK_H
#define TALLOW_TARGET_LLVM_LINK_H

#include "Target/Description/Cpus.h"

// It removes `object`, and needs no library of an architecture that is not the host's.
void link_object(Builder *b, const Architecture *architecture, const char *object,
                 const char *path);

#endif
