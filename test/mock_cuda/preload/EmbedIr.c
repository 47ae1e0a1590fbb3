// The mock driver runs a kernel's LLVM IR, not its PTX. This library stands between the compiler
// and LLVM, and repeats that IR in comments of the PTX.
#include <dlfcn.h>
#include <llvm-c/Core.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(function) ((__typeof__(&(function)))dlsym(llvm, #function))

static void embed_ir(void *llvm, LLVMModuleRef module) {
  char *ir = REAL(LLVMPrintModuleToString)(module);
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

// The first passes on a module of kernels run before libdevice is linked, which suits the mock.
__attribute__((visibility("default"))) LLVMErrorRef
LLVMRunPasses(LLVMModuleRef M, const char *Passes, LLVMTargetMachineRef TM,
              LLVMPassBuilderOptionsRef Options) {
  void *llvm = dlopen(LLVM_LIBRARY, RTLD_LAZY | RTLD_NOLOAD);
  LLVMErrorRef error = REAL(LLVMRunPasses)(M, Passes, TM, Options);
  size_t embedded = 0;
  REAL(LLVMGetModuleInlineAsm)(M, &embedded);
  if (!embedded && strstr(REAL(LLVMGetTarget)(M), "nvptx"))
    embed_ir(llvm, M);
  dlclose(llvm);
  return error;
}
