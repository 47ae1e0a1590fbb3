// Optimises the LLVM IR, compiles it for one kind of CPU, and links it.
#include "Target/LLVMCPU/Native.h"
#include "Target/LLVMCPU/Targets.h"

#include "tallow/abi.h"

#include <errno.h>
#include <llvm-c/Core.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <mlir-c/RegisterEverything.h>
#include <mlir-c/Target/LLVMIR.h>
#include <pthread.h>
#include <spawn.h>
#include <string.h>
#include <strings.h>
#include <sys/wait.h>
#include <unistd.h>

// The loops are vectorised and unrolled already. What is left is to hoist and share.
static const char OPTIMISATIONS[] =
    "function(early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm,simple-loop-unswitch),loop(indvars,loop-deletion,loop-unroll-full),"
    "sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,loop-mssa(licm),simplifycfg),globaldce";

#define X86_64_V3 "sse3,ssse3,sse4.1,sse4.2,popcnt,avx,avx2,bmi,bmi2,f16c,fma,lzcnt"

// Code uses no more than its target's features, so a saved module runs on every CPU of that kind.
// runtime/cpu.c knows the same names.
typedef struct {
  const char *target, *triple_prefix, *baseline, *features;
} Isa;

static const Isa isas[] = {
    {"avx512", "x86_64", "x86-64", X86_64_V3 ",avx512f,avx512bw,avx512cd,avx512dq,avx512vl"},
    {"avx2", "x86_64", "x86-64", X86_64_V3},
    {"generic", "x86_64", "x86-64", "sse2"},
    {"neon", "aarch64", "generic", "neon"},
};

typedef struct {
  MlirOperation source;
  const char *kind, *path;
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMTargetMachineRef machine;
  char *triple, *host_cpu, *error;
} Job;

static void initialise_llvm(void) {
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
}

static const Isa *find_isa(Builder *b, const Job *job) {
  const char *target = find_target(b, job->kind)->name;
  for (const Isa *isa = isas; isa != isas + COUNT(isas); isa++)
    if (strcmp(isa->target, target) == 0 && strstr(job->triple, isa->triple_prefix) == job->triple)
      return isa;
  fail(b, "cannot compile for the CPU target '%s' on %s", target, job->triple);
}

// Turns "a,b" into "+a,+b".
static const char *enabling(Builder *b, const char *features) {
  int length = (int)strcspn(features, ",");
  const char *rest = features[length] ? enabling(b, features + length + 1) : "";
  return format(b, "+%.*s%s%s", length, features, *rest ? "," : "", rest);
}

static void export_features(Job *job, const char *features) {
  LLVMValueRef text = LLVMConstStringInContext2(job->context, features, strlen(features), false);
  LLVMValueRef global = LLVMAddGlobal(job->module, LLVMTypeOf(text), TALLOW_FEATURES_SYMBOL);
  LLVMSetInitializer(global, text);
  LLVMSetGlobalConstant(global, true);
}

static void tune_for_host(Job *job) {
  for (LLVMValueRef f = LLVMGetFirstFunction(job->module); f; f = LLVMGetNextFunction(f))
    if (!LLVMIsDeclaration(f))
      LLVMAddTargetDependentFunctionAttr(f, "tune-cpu", job->host_cpu);
}

static void optimise(Builder *b, Job *job) {
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(job->machine);
  LLVMSetModuleDataLayout(job->module, layout);
  LLVMDisposeTargetData(layout);
  LLVMSetTarget(job->module, job->triple);
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMPassBuilderOptionsSetLoopUnrolling(options, false);
  LLVMErrorRef error = LLVMRunPasses(job->module, OPTIMISATIONS, job->machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (error) {
    char *message = LLVMGetErrorMessage(error);
    const char *copy = format(b, "%s", message);
    LLVMDisposeErrorMessage(message);
    fail(b, "LLVM could not optimise the module: %s", copy);
  }
}

static void link_object(Builder *b, const char *object, const char *path) {
  const char *arguments[] = {TALLOW_LINKER, "-shared",     "--threads=1", "-o",          path,
                             object,        "--as-needed", TALLOW_LIBM,   TALLOW_LIBGCC, NULL};
  pid_t linker = 0;
  int error = posix_spawn(&linker, arguments[0], NULL, NULL, (char *const *)arguments, environ);
  int status = 0;
  while (!error && waitpid(linker, &status, 0) < 0 && errno == EINTR) {
  }
  unlink(object);
  if (error)
    fail(b, "cannot run the linker %s, of the package lld-22: %s", arguments[0], strerror(error));
  if (status)
    fail(b, "the linker could not write %s", path);
}

static void compile(Builder *b, void *data) {
  Job *job = data;
  mlirRegisterAllLLVMTranslations(b->context);
  job->module = mlirTranslateModuleToLLVMIR(job->source, job->context);
  if (!job->module)
    fail(b, "the module is not in the LLVM dialect: run tallow-cpu-pipeline first");
  LLVMTargetRef target = NULL;
  if (LLVMGetTargetFromTriple(job->triple, &target, &job->error))
    fail(b, "LLVM cannot compile for %s: %s", job->triple, job->error);
  const Isa *isa = find_isa(b, job);
  export_features(job, isa->features);
  if (strcasecmp(job->kind, "host") == 0)
    tune_for_host(job);
  job->machine =
      LLVMCreateTargetMachine(target, job->triple, isa->baseline, enabling(b, isa->features),
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault);
  optimise(b, job);
  // The linker must not take a relative path for an option or a response file.
  const char *path = format(b, "%s%s", job->path[0] == '/' ? "" : "./", job->path);
  const char *object = format(b, "%s.o", path);
  if (LLVMTargetMachineEmitToFile(job->machine, job->module, object, LLVMObjectFile, &job->error))
    fail(b, "cannot write %s: %s", object, job->error);
  link_object(b, object, path);
}

bool write_shared_object(MlirOperation module, const char *cpu, const char *path) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialise_llvm);
  Job job = {module,
             cpu,
             path,
             LLVMContextCreate(),
             .triple = LLVMGetDefaultTargetTriple(),
             .host_cpu = LLVMGetHostCPUName()};
  bool written = with_builder(module, compile, &job);
  char *messages[] = {job.triple, job.host_cpu, job.error};
  for (int i = 0; i < COUNT(messages); i++)
    LLVMDisposeMessage(messages[i]);
  LLVMDisposeTargetMachine(job.machine);
  LLVMDisposeModule(job.module);
  LLVMContextDispose(job.context);
  return written;
}
