// Optimises the LLVM IR, and compiles it for one kind of CPU.
#include "Target/LLVM/SharedObject.h"
#include "Support/Inspect.h"
#include "Support/Limits.h"
#include "Support/Map.h"
#include "Target/LLVM/EmulateDots.h"
#include "Target/LLVM/Freeze.h"
#include "Target/LLVM/Optimise.h"

#include "tallow/abi.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <mlir-c/RegisterEverything.h>
#include <mlir-c/Target/LLVMIR.h>
#include <string.h>

// The loops are vectorised and unrolled already. What is left is to hoist and share.
static const char OPTIMISATIONS[] =
    "function(early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm,simple-loop-unswitch),loop(loop-deletion,loop-unroll-full),"
    "sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,loop-mssa(licm),simplifycfg),globaldce";

typedef struct {
  MlirOperation source;
  const Cpu *cpu;
  const char *path;
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMTargetMachineRef machine;
  char *error;
} ObjectJob;

static void export_features(ObjectJob *job, const char *features) {
  LLVMValueRef text = LLVMConstStringInContext2(job->context, features, strlen(features), false);
  LLVMValueRef global = LLVMAddGlobal(job->module, LLVMTypeOf(text), TALLOW_FEATURES_SYMBOL);
  LLVMSetInitializer(global, text);
  LLVMSetGlobalConstant(global, true);
}

static void tune(ObjectJob *job) {
  for (LLVMValueRef f = LLVMGetFirstFunction(job->module); f; f = LLVMGetNextFunction(f))
    if (!LLVMIsDeclaration(f))
      LLVMAddTargetDependentFunctionAttr(f, "tune-cpu", job->cpu->tuning);
}

// Whether some block branches back to one that does not return.
static bool may_loop(Builder *b, LLVMValueRef function) {
  Map seen = {0};
  for (LLVMBasicBlockRef at = LLVMGetFirstBasicBlock(function); at;
       at = LLVMGetNextBasicBlock(at)) {
    LLVMValueRef end = LLVMGetBasicBlockTerminator(at);
    if (LLVMGetNumSuccessors(end))
      map_put(b, &seen, at, at);
    for (unsigned i = 0; i < LLVMGetNumSuccessors(end); i++)
      if (map_get(&seen, LLVMGetSuccessor(end, i)))
        return true;
  }
  return false;
}

// Code that only launches kernels gains nothing from a careful choice of instructions.
static void hurry_launching_code(Builder *b, ObjectJob *job) {
  static const char *const attributes[] = {"optnone", "noinline"};
  for (LLVMValueRef f = LLVMGetFirstFunction(job->module); f; f = LLVMGetNextFunction(f)) {
    const char *name = LLVMGetValueName2(f, &(size_t){0});
    if (LLVMIsDeclaration(f) || strncmp(name, "kernel.", strlen("kernel.")) == 0 || may_loop(b, f))
      continue;
    for (int i = 0; i < COUNT(attributes); i++) {
      unsigned kind = LLVMGetEnumAttributeKindForName(attributes[i], strlen(attributes[i]));
      LLVMAddAttributeAtIndex(f, LLVMAttributeFunctionIndex,
                              LLVMCreateEnumAttribute(job->context, kind, 0));
    }
  }
}

static Ops binaries_in(Builder *b, MlirOperation module) {
  return only_listed(b, ops_in(b, body_of(module)), "gpu.binary");
}

static void compile(Builder *b, void *data) {
  ObjectJob *job = data;
  Ops binaries = binaries_in(b, job->source);
  for (int i = 0; i < binaries.count; i++)
    mlirOperationDestroy(binaries.at[i]);
  Ops dots = find_missing_dots(b, job->source, job->cpu->target);
  for (int i = 0; i < dots.count; i++)
    emulate_dot(b, dots.at[i]);
  mlirRegisterAllLLVMTranslations(b->context);
  job->module = mlirTranslateModuleToLLVMIR(job->source, job->context);
  if (!job->module)
    fail(b, "the module is not in the LLVM dialect: run tallow-cpu-pipeline first");
  const Cpu *cpu = job->cpu;
  LLVMTargetRef target = NULL;
  if (LLVMGetTargetFromTriple(cpu->triple, &target, &job->error))
    fail(b, "LLVM cannot compile for %s: %s", cpu->triple, job->error);
  export_features(job, cpu->target->features);
  if (cpu->tuning)
    tune(job);
  job->machine = LLVMCreateTargetMachine(target, cpu->triple, cpu->target->architecture->baseline,
                                         enabled_features(b, cpu->target), LLVMCodeGenLevelDefault,
                                         LLVMRelocPIC, LLVMCodeModelDefault);
  optimise(b, job->module, job->machine, OPTIMISATIONS);
  freeze_invariants(job->module);

  hurry_launching_code(b, job);
  // The linker must not take a relative path for an option or a response file.
  const char *path = format(b, "%s%s", job->path[0] == '/' ? "" : "./", job->path);
  const char *object = format(b, "%s.o", path);
  if (LLVMTargetMachineEmitToFile(job->machine, job->module, object, LLVMObjectFile, &job->error))
    fail(b, "cannot write %s: %s", object, job->error);
  link_object(b, cpu->target->architecture, job->context, job->machine, object, path);
}

void write_shared_object(Builder *b, MlirOperation module, const Cpu *cpu, const char *path) {
  if (!has_room_to_transform(module))
    fail(b, OUT_OF_MEMORY);
  // A GPU's binaries go to files of their own, so LLVM gets a copy of the module without them,
  // and without dot instructions that the CPU lacks.
  write_binaries(b, binaries_in(b, module), path);
  bool needs_copy = binaries_in(b, module).count || find_missing_dots(b, module, cpu->target).count;
  ObjectJob job = {needs_copy ? mlirOperationClone(module) : module, cpu, path,
                   LLVMContextCreate()};
  bool written = attempt(b, compile, &job);
  LLVMDisposeMessage(job.error);
  LLVMDisposeTargetMachine(job.machine);
  LLVMDisposeModule(job.module);
  LLVMContextDispose(job.context);
  if (needs_copy)
    mlirOperationDestroy(job.source);
  if (!written)
    give_up(b);
}
