// NVIDIA's library of math functions, which comes as LLVM bitcode.
#ifndef TALLOW_TARGET_NVVM_LIBDEVICE_H
#define TALLOW_TARGET_NVVM_LIBDEVICE_H

#include "Support/Builder.h"

#include <llvm-c/Types.h>

// Defines the functions that the module calls. If it calls none, libdevice need not be installed.
// `named` is the module's ATTR_LIBDEVICE, which may be null.
void link_libdevice(Builder *b, LLVMModuleRef module, MlirAttribute named);

#endif
