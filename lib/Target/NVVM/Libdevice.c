// Finds libdevice, and links the functions that a module needs from it.
#include "Target/NVVM/Libdevice.h"
#include "Support/Inspect.h"

#include <llvm-c/BitReader.h>
#include <llvm-c/Core.h>
#include <llvm-c/Linker.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char IN_TOOLKIT[] = "/nvvm/libdevice/libdevice.10.bc";

// In the order of the search. A place with a variable is relative to its value.
static const struct {
  const char *variable, *path;
} places[] = {
    {.path = TALLOW_LIBDEVICE}, // what the build found, or empty
    {.variable = "CUDA_HOME", .path = IN_TOOLKIT},
    {.variable = "CUDA_PATH", .path = IN_TOOLKIT},
    {.path = "/usr/local/cuda/nvvm/libdevice/libdevice.10.bc"},
    {.path = "/usr/lib/nvidia-cuda-toolkit/libdevice/libdevice.10.bc"},
};

static const char *find_libdevice(Builder *b, MlirAttribute named, const char *needed) {
  const char *chosen = getenv("TALLOW_LIBDEVICE");
  if (chosen && *chosen)
    return chosen;
  if (named.ptr)
    return attr_string(named);
  for (int i = 0; i < COUNT(places); i++) {
    const char *root = places[i].variable ? getenv(places[i].variable) : "";
    const char *path = root ? format(b, "%s%s", root, places[i].path) : "";
    if (!access(path, R_OK))
      return path;
  }
  fail(b,
       "the kernels call %s, but libdevice.10.bc is missing: install the CUDA toolkit or the "
       "Python package nvidia-cuda-nvcc-cu12, or set TALLOW_LIBDEVICE to that file",
       needed);
}

// The first function that is neither defined nor an intrinsic, or null.
static const char *undefined_function(LLVMModuleRef module) {
  for (LLVMValueRef f = LLVMGetFirstFunction(module); f; f = LLVMGetNextFunction(f)) {
    const char *name = LLVMGetValueName2(f, &(size_t){0});
    if (LLVMIsDeclaration(f) && LLVMGetFirstUse(f) && !LLVMGetIntrinsicID(f) &&
        strcmp(name, "__nvvm_reflect") != 0)
      return name;
  }
  return NULL;
}

// By default LLVM ends the process on an error.
static void ignore_diagnostic(LLVMDiagnosticInfoRef diagnostic, void *data) {
  (void)diagnostic, (void)data;
}

// Its functions are read only when they are linked.
static LLVMModuleRef open_libdevice(Builder *b, LLVMContextRef context, const char *path) {
  LLVMMemoryBufferRef file = NULL;
  char *error = NULL;
  if (LLVMCreateMemoryBufferWithContentsOfFile(path, &file, &error)) {
    const char *reason = format(b, "%s", error);
    LLVMDisposeMessage(error);
    fail(b, "cannot read libdevice from %s: %s", path, reason);
  }
  LLVMContextSetDiagnosticHandler(context, ignore_diagnostic, NULL);
  LLVMModuleRef library = NULL;
  if (LLVMGetBitcodeModuleInContext2(context, file, &library)) {
    LLVMDisposeMemoryBuffer(file);
    fail(b, "%s is not libdevice: it is not LLVM bitcode", path);
  }
  return library;
}

// Of the functions with bodies that are not kernels.
static void set_linkage(LLVMModuleRef module, LLVMLinkage linkage) {
  for (LLVMValueRef f = LLVMGetFirstFunction(module); f; f = LLVMGetNextFunction(f))
    if (!LLVMIsDeclaration(f) && LLVMGetFunctionCallConv(f) != LLVMPTXKernelCallConv)
      LLVMSetLinkage(f, linkage);
}

// The name that a call of __nvvm_reflect asks about, or "".
static const char *reflected_name(LLVMValueRef call) {
  LLVMValueRef name = LLVMIsACallInst(call) ? LLVMGetOperand(call, 0) : NULL;
  while (name && LLVMIsAConstantExpr(name))
    name = LLVMGetOperand(name, 0);
  LLVMValueRef text = name && LLVMIsAGlobalVariable(name) ? LLVMGetInitializer(name) : NULL;
  return text && LLVMIsAConstantDataArray(text) ? LLVMGetAsString(text, &(size_t){0}) : "";
}

// LLVM answers 0 to these questions, which selects approximations. nvcc's default is 1.
static void ask_for_precision(LLVMModuleRef module) {
  LLVMValueRef reflect = LLVMGetNamedFunction(module, "__nvvm_reflect");
  for (LLVMUseRef use = reflect ? LLVMGetFirstUse(reflect) : NULL; use; use = LLVMGetNextUse(use)) {
    LLVMValueRef call = LLVMGetUser(use);
    const char *name = reflected_name(call);
    if (strcmp(name, "__CUDA_PREC_SQRT") == 0 || strcmp(name, "__CUDA_PREC_DIV") == 0)
      LLVMReplaceAllUsesWith(call, LLVMConstInt(LLVMTypeOf(call), 1, false));
  }
}

void link_libdevice(Builder *b, LLVMModuleRef module, MlirAttribute named) {
  const char *needed = undefined_function(module);
  if (!needed)
    return;
  const char *path = find_libdevice(b, named, needed);
  LLVMModuleRef library = open_libdevice(b, LLVMGetModuleContext(module), path);
  set_linkage(library, LLVMLinkOnceODRLinkage); // so that only what is called is linked
  if (LLVMLinkModules2(module, library))
    fail(b, "cannot link the kernels with %s", path);
  set_linkage(module, LLVMInternalLinkage);
  ask_for_precision(module);
  needed = undefined_function(module);
  if (needed)
    fail(b, "the kernels call %s, which %s does not have", needed, path);
}
