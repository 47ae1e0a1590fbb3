// lld, which has no C API. Only a self-contained build has it inside.
#ifndef TALLOW_SHIM_LINKER_H
#define TALLOW_SHIM_LINKER_H

#ifdef __cplusplus
extern "C" {
#endif

// Runs ld.lld's command line, and returns its exit status. It may end the process instead.
__attribute__((visibility("default"))) int tallow_ld_main(int argc, char **argv);

#ifdef __cplusplus
}
#endif

#endif
