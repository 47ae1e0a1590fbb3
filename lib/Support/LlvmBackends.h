// LLVM's code generators.
#ifndef TALLOW_SUPPORT_LLVMBACKENDS_H
#define TALLOW_SUPPORT_LLVMBACKENDS_H

// Registers all that Tallow uses, once. LLVM keeps them in one list, which has no lock.
void register_backends(void);

#endif
