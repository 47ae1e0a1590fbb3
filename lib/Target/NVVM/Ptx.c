// tallow-nvvm-emit-ptx: replaces each gpu.module, in the LLVM and NVVM dialects, with its PTX.
//
// Upstream's gpu-module-to-binary says nothing if libdevice is missing, aborts on a chip that it
// does not know, and spends most of its time on optimisations that the driver repeats.
#include "Dialect/Tallow/Attributes.h"
#include "Support/LlvmBackends.h"
#include "Support/Pass.h"
#include "Target/GPU/Target.h"
#include "Target/LLVM/Optimise.h"
#include "Target/NVVM/Libdevice.h"

#include <llvm-c/Core.h>
#include <mlir-c/Dialect/GPU.h>
#include <mlir-c/RegisterEverything.h>
#include <mlir-c/Target/LLVMIR.h>

enum { ASSEMBLY_FORMAT = 2 }; // of a #gpu.object

static const char TRIPLE[] = "nvptx64-nvidia-cuda";
static const char FEATURES[] = "+ptx80"; // what the first driver of CUDA 12 knows

static const char OPTIMISATIONS[] =
    "nvvm-reflect,always-inline,globaldce,"
    "function(nvvm-intr-range,sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>,"
    "loop-mssa(loop-rotate,licm),loop(indvars,loop-deletion,loop-unroll-full),early-cse<memssa>,"
    "correlated-propagation,instcombine<no-verify-fixpoint>,loop-mssa(licm),simplifycfg,"
    "infer-alignment)";

typedef struct {
  MlirOperation source;
  const Chip *chip;
  LLVMContextRef context;
  LLVMModuleRef module;
  LLVMTargetMachineRef machine;
  LLVMMemoryBufferRef ptx;
  char *error;
} PtxJob;

static void replace_with_binary(Builder *b, const PtxJob *job, const char *ptx) {
  MlirAttribute target = parse_attr(
      b, format(b, "#nvvm.target<chip = \"%s\", features = \"%s\">", job->chip->name, FEATURES));
  MlirAttribute object = mlirGPUObjectAttrGet(b->context, target, ASSEMBLY_FORMAT, string_ref(ptx),
                                              (MlirAttribute){0});
  build_op(b, (OpSpec){"gpu.binary",
                       .attrs = ATTRS({"sym_name", get_attr(job->source, "sym_name")},
                                      {"objects", array_attr(b, (Attributes){&object, 1})},
                                      {"offloadingHandler", parse_attr(b, "#gpu.select_object")})});
  mlirOperationDestroy(job->source);
}

static void compile(Builder *b, void *data) {
  PtxJob *job = data;
  move_before(b, job->source);
  job->module = mlirTranslateModuleToLLVMIR(job->source, job->context);
  if (!job->module)
    fail(b, "the kernels are not all in the LLVM and NVVM dialects");
  LLVMTargetRef target = NULL;
  if (LLVMGetTargetFromTriple(TRIPLE, &target, &job->error))
    fail(b, "LLVM cannot compile for %s: %s", TRIPLE, job->error);
  job->machine =
      LLVMCreateTargetMachine(target, TRIPLE, job->chip->name, FEATURES, LLVMCodeGenLevelDefault,
                              LLVMRelocDefault, LLVMCodeModelDefault);
  optimise(b, job->module, job->machine, "function(early-cse,dce)");
  link_libdevice(b, job->module,
                 get_attr(mlirOperationGetParentOperation(job->source), ATTR_LIBDEVICE));
  optimise(b, job->module, job->machine, OPTIMISATIONS);
  if (LLVMTargetMachineEmitToMemoryBuffer(job->machine, job->module, LLVMAssemblyFile, &job->error,
                                          &job->ptx))
    fail(b, "LLVM could not write PTX: %s", job->error);
  replace_with_binary(
      b, job, format(b, "%.*s", (int)LLVMGetBufferSize(job->ptx), LLVMGetBufferStart(job->ptx)));
}

static void run(Builder *b, MlirOperation module) {
  register_backends();
  mlirRegisterAllLLVMTranslations(b->context);
  const Chip *chip = select_chip(b, module, "");
  Ops ops = device_modules_in(b, module);
  for (int i = 0; i < ops.count; i++) {
    PtxJob job = {ops.at[i], chip, LLVMContextCreate()};
    bool is_compiled = attempt(b, compile, &job);
    LLVMDisposeMessage(job.error);
    LLVMDisposeMemoryBuffer(job.ptx);
    LLVMDisposeTargetMachine(job.machine);
    LLVMContextDispose(job.context);
    if (!is_compiled)
      give_up(b);
  }
}

const PassInfo emit_ptx_pass = {
    "tallow-nvvm-emit-ptx", .summary = "Link each gpu.module with libdevice, and compile it to PTX",
    .apply = run, .needs_module = true};
