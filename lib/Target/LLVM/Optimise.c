// Runs a pipeline of LLVM's passes, and turns its error into a diagnostic.
#include "Target/LLVM/Optimise.h"

#include <llvm-c/Core.h>
#include <llvm-c/Transforms/PassBuilder.h>

void optimise(Builder *b, LLVMModuleRef module, LLVMTargetMachineRef machine, const char *passes) {
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
  LLVMSetModuleDataLayout(module, layout);
  LLVMDisposeTargetData(layout);
  char *triple = LLVMGetTargetMachineTriple(machine);
  LLVMSetTarget(module, triple);
  LLVMDisposeMessage(triple);
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMPassBuilderOptionsSetLoopUnrolling(options, false);
  LLVMErrorRef error = LLVMRunPasses(module, passes, machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (error) {
    char *message = LLVMGetErrorMessage(error);
    const char *copy = format(b, "%s", message);
    LLVMDisposeErrorMessage(message);
    fail(b, "LLVM could not optimise the module: %s", copy);
  }
}
