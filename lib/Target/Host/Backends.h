// LLVM's code generators.
#ifndef TALLOW_TARGET_HOST_BACKENDS_H
#define TALLOW_TARGET_HOST_BACKENDS_H

// Registers all that Tallow uses, once. LLVM keeps them in one list, which has no lock.
void register_backends(void);

#endif
