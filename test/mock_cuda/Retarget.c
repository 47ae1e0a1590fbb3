// Turns a module of NVVM's LLVM IR into host code. Intrinsics become calls of the machine's
// functions, and every access to memory first asks the machine where that memory is.
#include "Machine.h"

#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/Target.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3 };

typedef struct {
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMBuilderRef builder;
  LLVMTargetDataRef layout;
  LLVMTypeRef pointer, i32, i64, nothing;
  LLVMValueRef execution; // the current function's
  bool is_in_libdevice;   // which touches only its own stack and tables
  uint64_t sites;
  char *error;
} Retargeter;

static bool refuse(Retargeter *r, const char *what, const char *detail) {
  (void)snprintf(r->error, MESSAGE_BYTES, "%s: %s", what, detail);
  return false;
}

static bool succeeded(Retargeter *r, LLVMErrorRef error) {
  if (!error)
    return true;
  char *message = LLVMGetErrorMessage(error);
  refuse(r, "the IR does not compile for the host", message);
  LLVMDisposeErrorMessage(message);
  return false;
}

static const char *name_of(LLVMValueRef value) { return LLVMGetValueName2(value, &(size_t){0}); }

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

static LLVMValueRef host_address(Retargeter *r, const void *address) {
  return LLVMConstIntToPtr(LLVMConstInt(r->i64, (uintptr_t)address, false), r->pointer);
}

static LLVMValueRef field(Retargeter *r, LLVMValueRef record, size_t offset) {
  LLVMValueRef index = LLVMConstInt(r->i64, offset, false);
  return LLVMBuildGEP2(r->builder, LLVMInt8TypeInContext(r->context), record, &index, 1, "");
}

static void route_access(Retargeter *r, LLVMValueRef op, unsigned position, LLVMTypeRef type,
                         AccessKind access) {
  LLVMValueRef pointer = LLVMGetOperand(op, position);
  unsigned space = LLVMGetPointerAddressSpace(LLVMTypeOf(pointer));
  void *(*router)(uint64_t, uint32_t, uint32_t, AccessKind) = space == SHARED_SPACE ? shared_access
                                                              : space == GLOBAL_SPACE
                                                                  ? global_access
                                                                  : generic_access;
  LLVMValueRef arguments[] = {
      pointer, LLVMConstInt(r->i32, LLVMStoreSizeOfType(r->layout, type), false),
      LLVMConstInt(r->i32, LLVMGetAlignment(op), false), LLVMConstInt(r->i32, access, false)};
  LLVMTypeRef inputs[] = {LLVMTypeOf(pointer), r->i32, r->i32, r->i32};
  LLVMTypeRef signature = LLVMFunctionType(r->pointer, inputs, COUNT(inputs), false);
  LLVMSetOperand(op, position,
                 LLVMBuildCall2(r->builder, signature, host_address(r, (void *)router), arguments,
                                COUNT(arguments), ""));
  LLVMSetAlignment(op, 1);
}

static bool route_instruction(Retargeter *r, LLVMValueRef call, const char *text) {
  Instruction *instruction = find_instruction(text);
  unsigned count = LLVMGetNumArgOperands(call);
  if (!instruction || count > MAX_OPERANDS)
    return refuse(r, "there is no emulation of", text);
  LLVMBuildStore(r->builder, LLVMBuildGlobalString(r->builder, text, ""), r->execution);
  LLVMBuildStore(r->builder, LLVMConstInt(r->i64, r->sites++, false),
                 field(r, r->execution, offsetof(Execution, site)));
  for (unsigned i = 0; i < count; i++)
    LLVMBuildStore(r->builder, LLVMGetOperand(call, i),
                   field(r, r->execution, offsetof(Execution, operands) + i * sizeof(Operand)));
  LLVMBuildCall2(r->builder, LLVMFunctionType(r->nothing, &r->pointer, 1, false),
                 host_address(r, (void *)instruction), &r->execution, 1, "");
  if (LLVMTypeOf(call) != r->nothing) {
    LLVMValueRef results = field(r, r->execution, offsetof(Execution, results));
    LLVMReplaceAllUsesWith(call, LLVMBuildLoad2(r->builder, LLVMTypeOf(call), results, ""));
  }
  LLVMInstructionEraseFromParent(call);
  return true;
}

static bool route_call(Retargeter *r, LLVMValueRef call) {
  LLVMValueRef callee = LLVMGetCalledValue(call);
  if (LLVMIsAInlineAsm(callee))
    return route_instruction(r, call, LLVMGetInlineAsmAsmString(callee, &(size_t){0}));
  const char *name = name_of(callee);
  if (starts_with(name, "llvm.masked.") || starts_with(name, "llvm.mem"))
    return r->is_in_libdevice || refuse(r, "there is no emulation of", name);
  // The frozen modules hold their IR from before libdevice was linked into it.
  if (strcmp(name, "__nv_fmaf") == 0 && LLVMIsDeclaration(callee))
    name = "llvm.nvvm.fma.rn.f";
  if (!starts_with(name, "llvm.nvvm."))
    return true;
  void *function = find_arithmetic(name);
  if (function)
    LLVMSetOperand(call, LLVMGetNumArgOperands(call), host_address(r, function));
  return function || route_instruction(r, call, name);
}

static bool route(Retargeter *r, LLVMValueRef op) {
  LLVMPositionBuilderBefore(r->builder, op);
  if (LLVMIsACallInst(op))
    return route_call(r, op);
  if (r->is_in_libdevice)
    return true;
  if (LLVMIsALoadInst(op))
    route_access(r, op, 0, LLVMTypeOf(op), READ);
  else if (LLVMIsAStoreInst(op))
    route_access(r, op, 1, LLVMTypeOf(LLVMGetOperand(op, 0)), WRITE);
  else if (LLVMIsAAtomicRMWInst(op) || LLVMIsAAtomicCmpXchgInst(op)) {
    unsigned alignment = LLVMGetAlignment(op);
    route_access(r, op, 0, LLVMTypeOf(LLVMGetOperand(op, 1)), ATOMIC);
    LLVMSetAlignment(op, alignment);
  }
  return true;
}

static bool route_function(Retargeter *r, LLVMValueRef function) {
  r->is_in_libdevice = starts_with(name_of(function), "__");
  LLVMValueRef first = LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(function));
  LLVMPositionBuilderBefore(r->builder, first);
  r->execution = LLVMBuildAlloca(r->builder, LLVMArrayType2(r->i64, sizeof(Execution) / 8), "");
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(function); block;
       block = LLVMGetNextBasicBlock(block))
    for (LLVMValueRef op = LLVMGetFirstInstruction(block), next = NULL; op; op = next) {
      next = LLVMGetNextInstruction(op);
      if (!route(r, op))
        return false;
    }
  return true;
}

// All shared memory is the launch's own, which starts at address zero.
static bool place_shared_memory(Retargeter *r) {
  for (LLVMValueRef global = LLVMGetFirstGlobal(r->module); global;
       global = LLVMGetNextGlobal(global)) {
    if (LLVMGetPointerAddressSpace(LLVMTypeOf(global)) != SHARED_SPACE)
      continue;
    if (!LLVMIsDeclaration(global))
      return refuse(r, "there is no emulation of static shared memory", name_of(global));
    LLVMReplaceAllUsesWith(global, LLVMConstPointerNull(LLVMTypeOf(global)));
  }
  return true;
}

static uint32_t thread_limit(LLVMValueRef function) {
  const char key[] = "nvvm.maxntid";
  LLVMAttributeRef limit =
      LLVMGetStringAttributeAtIndex(function, LLVMAttributeFunctionIndex, key, sizeof key - 1);
  return limit ? (uint32_t)strtoul(LLVMGetStringAttributeValue(limit, &(unsigned){0}), NULL, 10)
               : MAX_THREADS;
}

static bool add_kernel(Retargeter *r, LLVMValueRef function, MockKernel *kernel) {
  *kernel = (MockKernel){strdup(name_of(function)), .max_threads = thread_limit(function)};
  unsigned kind = LLVMGetEnumAttributeKindForName("byval", strlen("byval"));
  LLVMAttributeRef by_value =
      LLVMCountParams(function) == 1 ? LLVMGetEnumAttributeAtIndex(function, 1, kind) : NULL;
  if (by_value)
    kernel->parameter_bytes =
        (uint32_t)LLVMStoreSizeOfType(r->layout, LLVMGetTypeAttributeValue(by_value));
  LLVMRemoveEnumAttributeAtIndex(function, 1, kind);
  LLVMSetFunctionCallConv(function, LLVMCCallConv);
  return (by_value && kernel->parameter_bytes <= MAX_PARAMETER_BYTES) ||
         refuse(r, "a kernel must have one parameter, by value and up to 4 KiB", kernel->name);
}

static bool rewrite(Retargeter *r, MockProgram *program) {
  size_t count = 0;
  for (LLVMValueRef f = LLVMGetFirstFunction(r->module); f; f = LLVMGetNextFunction(f))
    count++;
  program->kernels = calloc(count + 1, sizeof(MockKernel));
  for (LLVMValueRef f = LLVMGetFirstFunction(r->module); f; f = LLVMGetNextFunction(f)) {
    if (!LLVMIsDeclaration(f) && !route_function(r, f))
      return false;
    if (LLVMGetFunctionCallConv(f) == LLVMPTXKernelCallConv &&
        !add_kernel(r, f, &program->kernels[program->kernel_count++]))
      return false;
  }
  return place_shared_memory(r);
}

// Tests run each kernel once or twice, so compiling quickly counts for more than quick code.
static bool create_jit(Retargeter *r, LLVMOrcLLJITRef *jit) {
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
  char *host[] = {LLVMGetDefaultTargetTriple(), LLVMGetHostCPUName(), LLVMGetHostCPUFeatures()};
  LLVMTargetRef target = NULL;
  LLVMGetTargetFromTriple(host[0], &target, NULL);
  LLVMTargetMachineRef machine = LLVMCreateTargetMachine(
      target, host[0], host[1], host[2], LLVMCodeGenLevelNone, LLVMRelocPIC, LLVMCodeModelSmall);
  for (int i = 0; i < COUNT(host); i++)
    LLVMDisposeMessage(host[i]);
  LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
  LLVMOrcLLJITBuilderSetJITTargetMachineBuilder(
      builder, LLVMOrcJITTargetMachineBuilderCreateFromTargetMachine(machine));
  if (!succeeded(r, LLVMOrcCreateLLJIT(jit, builder)))
    return false;
  const char *const libraries[] = {"libm.so.6", "libgcc_s.so.1"};
  for (int i = 0; i < COUNT(libraries); i++) {
    LLVMOrcDefinitionGeneratorRef generator = NULL;
    if (!succeeded(r, LLVMOrcCreateDynamicLibrarySearchGeneratorForPath(&generator, libraries[i], 0,
                                                                        NULL, NULL)))
      return false;
    LLVMOrcJITDylibAddGenerator(LLVMOrcLLJITGetMainJITDylib(*jit), generator);
  }
  return true;
}

static bool parse(Retargeter *r, const char *ir, size_t bytes) {
  LLVMMemoryBufferRef text = LLVMCreateMemoryBufferWithMemoryRangeCopy(ir, bytes, "kernels");
  char *message = NULL;
  bool failed = LLVMParseIRInContext2(r->context, text, &r->module, &message);
  if (failed)
    refuse(r, "the IR does not parse", message);
  LLVMDisposeMessage(message);
  LLVMDisposeMemoryBuffer(text);
  return !failed;
}

static bool link_kernels(Retargeter *r, LLVMOrcThreadSafeContextRef context, MockProgram *program) {
  LLVMOrcLLJITRef jit = NULL;
  bool is_created = create_jit(r, &jit);
  program->jit = jit;
  if (!is_created)
    return false;
  LLVMSetTarget(r->module, LLVMOrcLLJITGetTripleString(jit));
  LLVMSetDataLayout(r->module, LLVMOrcLLJITGetDataLayoutStr(jit));
  LLVMOrcThreadSafeModuleRef module = LLVMOrcCreateNewThreadSafeModule(r->module, context);
  if (!succeeded(r, LLVMOrcLLJITAddLLVMIRModule(jit, LLVMOrcLLJITGetMainJITDylib(jit), module)))
    return false;
  for (int i = 0; i < program->kernel_count; i++) {
    LLVMOrcExecutorAddress address = 0;
    if (!succeeded(r, LLVMOrcLLJITLookup(jit, &address, program->kernels[i].name)))
      return false;
    memcpy((void *)&program->kernels[i].run, &address, sizeof address);
  }
  return true;
}

bool compile_program(const char *ir, size_t bytes, MockProgram *program,
                     char error[MESSAGE_BYTES]) {
  LLVMContextRef context = LLVMContextCreate();
  LLVMOrcThreadSafeContextRef owner = LLVMOrcCreateNewThreadSafeContextFromLLVMContext(context);
  Retargeter r = {context,
                  .builder = LLVMCreateBuilderInContext(context),
                  .pointer = LLVMPointerTypeInContext(context, 0),
                  .i32 = LLVMInt32TypeInContext(context),
                  .i64 = LLVMInt64TypeInContext(context),
                  .nothing = LLVMVoidTypeInContext(context),
                  .error = error};
  *program = (MockProgram){0};
  bool is_parsed = parse(&r, ir, bytes);
  r.layout = is_parsed ? LLVMGetModuleDataLayout(r.module) : NULL;
  bool is_rewritten = is_parsed && rewrite(&r, program);
  LLVMDisposeBuilder(r.builder);
  bool is_linked = is_rewritten && link_kernels(&r, owner, program);
  LLVMOrcDisposeThreadSafeContext(owner);
  return is_linked;
}

void free_program(MockProgram *program) {
  if (program->jit)
    LLVMConsumeError(LLVMOrcDisposeLLJIT(program->jit));
  for (int i = 0; i < program->kernel_count; i++)
    free(program->kernels[i].name);
  free(program->kernels);
}
