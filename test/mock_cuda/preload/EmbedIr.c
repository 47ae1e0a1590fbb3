// The mock driver runs a kernel's LLVM IR, not its PTX. This library stands between the compiler
// and LLVM, and repeats that IR in comments of the PTX.
#include <dlfcn.h>
#include <llvm-c/Core.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(llvm, #function))

// Only the paths through libdevice that this chip takes are kept.
static void embed_ir(void *llvm, LLVMModuleRef module, LLVMTargetMachineRef machine,
                     LLVMPassBuilderOptionsRef options) {
  LLVMModuleRef copy = REAL(LLVMCloneModule)(module);
  REAL(LLVMRunPasses)(copy, "nvvm-reflect,function(sccp,simplifycfg),globaldce", machine, options);
  char *ir = REAL(LLVMPrintModuleToString)(copy);
  REAL(LLVMDisposeModule)(copy);
  char *text = NULL;
  size_t bytes = 0;
  FILE *comments = open_memstream(&text, &bytes);
  char *rest = NULL;
  for (char *line = strtok_r(ir, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
    (void)fprintf(comments, "//llvm %s\n", line);
  (void)fclose(comments);
  REAL(LLVMSetModuleInlineAsm2)(module, text, bytes);
  REAL(LLVMDisposeMessage)(ir);
  free(text);
}

// Once libdevice is linked, the next passes start by answering its questions about the chip.
__attribute__((visibility("default"))) LLVMErrorRef
LLVMRunPasses(LLVMModuleRef M, const char *Passes, LLVMTargetMachineRef TM,
              LLVMPassBuilderOptionsRef Options) {
  void *llvm = dlopen(LLVM_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
  if (strstr(Passes, "nvvm-reflect") == Passes)
    embed_ir(llvm, M, TM, Options);
  LLVMErrorRef error = REAL(LLVMRunPasses)(M, Passes, TM, Options);
  dlclose(llvm);
  return error;
}
