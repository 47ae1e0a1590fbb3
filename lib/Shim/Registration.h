// Makes MLIR's dialects and passes, and Tallow's, known to a process.
#ifndef TALLOW_SHIM_REGISTRATION_H
#define TALLOW_SHIM_REGISTRATION_H

#include <mlir-c/IR.h>

#ifdef __cplusplus
extern "C" {
#endif

// Adds every dialect and extension to `registry`, and registers every pass and pipeline by name.
// Any thread may call it, any number of times.
void register_everything(MlirDialectRegistry registry);

// Registers a pass that lasts as long as the process, unless its name is taken.
struct PassInfo;
bool register_another_pass(const struct PassInfo *pass);

// Runs mlir-opt's command line on what is registered, and returns its exit status.
int run_opt(int argc, char **argv, MlirDialectRegistry registry);

#ifdef __cplusplus
}
#endif

#endif
