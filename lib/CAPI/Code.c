// Chooses the target and the CPU that a program is for, and writes its machine code.
#include "CAPI/Program.h"
#include "Support/Inspect.h"
#include "Target/LLVM/SharedObject.h"

#include <strings.h>

static const struct {
  const char *name, *pipeline;
} targets[] = {
    {"cpu", "builtin.module(tallow-cpu-pipeline)"},
    {"vulkan", "builtin.module(tallow-spirv-pipeline)"},
    {"cuda", "builtin.module(tallow-nvvm-pipeline)"},
    {"cuda:sm_75", "builtin.module(tallow-nvvm-pipeline{chip=sm_75})"},
    {"cuda:sm_80", "builtin.module(tallow-nvvm-pipeline{chip=sm_80})"},
    {"cuda:sm_86", "builtin.module(tallow-nvvm-pipeline{chip=sm_86})"},
    {"cuda:sm_87", "builtin.module(tallow-nvvm-pipeline{chip=sm_87})"},
    {"cuda:sm_89", "builtin.module(tallow-nvvm-pipeline{chip=sm_89})"},
    {"cuda:sm_90", "builtin.module(tallow-nvvm-pipeline{chip=sm_90})"},
    {"cuda:sm_90a", "builtin.module(tallow-nvvm-pipeline{chip=sm_90a})"},
};

const char *tallow_target_pipeline(const char *target) {
  for (int i = 0; i < COUNT(targets); i++)
    if (strcasecmp(targets[i].name, target) == 0)
      return targets[i].pipeline;
  return NULL;
}

typedef struct {
  MlirModule module;
  const char *cpu, *triple, *path;
  TallowForeignCode *code;
} Request;

static void choose_cpu(Builder *b, void *data) {
  const Request *request = data;
  const Target *target = find_cpu(b, request->cpu, request->triple).target;
  set_attr(mlirModuleGetOperation(request->module), ATTR_TARGET, string_attr(b, target->name));
}

bool tallow_program_choose_cpu(TallowProgram *program, const char *cpu, const char *triple) {
  return with_module(program, choose_cpu, &(Request){program->module, cpu, triple});
}

static void write_code(Builder *b, void *data) {
  const Request *request = data;
  Cpu cpu = find_cpu(b, request->cpu, request->triple);
  MlirOperation module = mlirModuleGetOperation(request->module);
  // Code that only launches a GPU's kernels gains nothing from needing the newest CPU.
  if (get_attr(module, "gpu.container_module").ptr)
    cpu = find_cpu(b, "generic", cpu.triple);
  write_shared_object(b, module, &cpu, request->path);
  *request->code =
      (TallowForeignCode){request->path, cpu.target->architecture->name, cpu.target->features};
}

bool tallow_program_write_foreign_code(TallowProgram *program, const char *cpu, const char *triple,
                                       const char *path, TallowForeignCode *code) {
  return with_module(program, write_code, &(Request){program->module, cpu, triple, path, code});
}

bool tallow_program_write_shared_object(TallowProgram *program, const char *cpu, const char *path) {
  return tallow_program_write_foreign_code(program, cpu, NULL, path, &(TallowForeignCode){0});
}
