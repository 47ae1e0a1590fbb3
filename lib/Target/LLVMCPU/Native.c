// Optimises the LLVM IR, compiles it for this CPU, and links it.
#include "Target/LLVMCPU/Native.h"
#include "Support/Builder.h"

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
#include <sys/wait.h>
#include <unistd.h>

// The loops are vectorised and unrolled already. What is left is to hoist and share.
static const char OPTIMISATIONS[] =
    "function(early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm,simple-loop-unswitch),loop(indvars,loop-deletion,loop-unroll-full),"
    "sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,loop-mssa(licm),simplifycfg),globaldce";

typedef struct {
  MlirOperation source;
  const char *path;
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMTargetMachineRef machine;
  char *triple, *cpu, *features, *error;
} Job;

static void initialise_llvm(void) {
  LLVMInitializeNativeTarget();
  LLVMInitializeNativeAsmPrinter();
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
    fail(b, "cannot run the linker %s: %s", arguments[0], strerror(error));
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
  job->machine =
      LLVMCreateTargetMachine(target, job->triple, job->cpu, job->features, LLVMCodeGenLevelDefault,
                              LLVMRelocPIC, LLVMCodeModelDefault);
  optimise(b, job);
  // The linker must not take a relative path for an option or a response file.
  const char *path = format(b, "%s%s", job->path[0] == '/' ? "" : "./", job->path);
  const char *object = format(b, "%s.o", path);
  if (LLVMTargetMachineEmitToFile(job->machine, job->module, object, LLVMObjectFile, &job->error))
    fail(b, "cannot write %s: %s", object, job->error);
  link_object(b, object, path);
}

bool write_shared_object(MlirOperation module, const char *path) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialise_llvm);
  Job job = {module,
             path,
             LLVMContextCreate(),
             .triple = LLVMGetDefaultTargetTriple(),
             .cpu = LLVMGetHostCPUName(),
             .features = LLVMGetHostCPUFeatures()};
  bool written = with_builder(module, compile, &job);
  char *messages[] = {job.triple, job.cpu, job.features, job.error};
  for (int i = 0; i < COUNT(messages); i++)
    LLVMDisposeMessage(messages[i]);
  LLVMDisposeTargetMachine(job.machine);
  LLVMDisposeModule(job.module);
  LLVMContextDispose(job.context);
  return written;
}
