// Chooses the target and the CPUs that a program is for, and writes its machine code.
#include "Analysis/Kernels.h"
#include "CAPI/Program.h"
#include "Dialect/Tallow/Attributes.h"
#include "Support/Inspect.h"
#include "Support/Map.h"
#include "Target/LLVM/EmulateDots.h"
#include "Target/LLVM/SharedObject.h"

#include <string.h>
#include <strings.h>

#define PIPELINES(back_end, options)                                                               \
  .pipeline = "builtin.module(tallow-" back_end "-pipeline" options ")",                           \
  .codegen = "builtin.module(tallow-" back_end "-codegen-pipeline" options ")"

static const struct {
  const char *name, *pipeline, *codegen;
} targets[] = {
    {"cpu", PIPELINES("cpu", "")},
    {"vulkan", PIPELINES("spirv", "")},
    {"cuda", PIPELINES("nvvm", "")},
    {"cuda:sm_75", PIPELINES("nvvm", "{chip=sm_75}")},
    {"cuda:sm_80", PIPELINES("nvvm", "{chip=sm_80}")},
    {"cuda:sm_86", PIPELINES("nvvm", "{chip=sm_86}")},
    {"cuda:sm_87", PIPELINES("nvvm", "{chip=sm_87}")},
    {"cuda:sm_89", PIPELINES("nvvm", "{chip=sm_89}")},
    {"cuda:sm_90", PIPELINES("nvvm", "{chip=sm_90}")},
    {"cuda:sm_90a", PIPELINES("nvvm", "{chip=sm_90a}")},
};

bool is_planned(Builder *b, MlirOperation module) {
  Ops functions = functions_in(b, module);
  for (int i = 0; i < functions.count; i++)
    if (get_attr(functions.at[i], ATTR_ARENA_BYTES).ptr)
      return true;
  return false;
}

const char *remaining_pipeline(Builder *b, MlirOperation module, const char *pipeline) {
  for (int i = 0; i < COUNT(targets); i++)
    if (strcmp(targets[i].pipeline, pipeline) == 0 && is_planned(b, module))
      return targets[i].codegen;
  return pipeline;
}

const char *tallow_target_pipeline(const char *target) {
  for (int i = 0; i < COUNT(targets); i++)
    if (strcasecmp(targets[i].name, target) == 0)
      return targets[i].pipeline;
  return NULL;
}

const char *target_with_pipeline(const char *pipeline) {
  for (int i = 0; i < COUNT(targets); i++)
    if (strcmp(targets[i].pipeline, pipeline) == 0)
      return targets[i].name;
  return NULL;
}

//===- One CPU --------------------------------------------------------------------------------===//

void tile_for(Builder *b, MlirOperation module, const char *cpu, const char *triple) {
  MlirAttribute target = string_attr(b, find_cpu(b, cpu, triple).target->name);
  Ops kernels = kernels_in(b, module);
  bool is_host = cpu && *cpu ? strcasecmp(cpu, "host") == 0 : !triple || !*triple;
  if (kernels.count && (is_host || target.ptr == get_attr(module, ATTR_TARGET).ptr))
    return;
  for (int i = 0; i < kernels.count && get_attr(module, ATTR_TARGET).ptr; i++)
    mlirOperationRemoveAttributeByName(kernels.at[i], string_ref(ATTR_CONFIG));
  set_attr(module, ATTR_TARGET, target);
}

static bool is_for_gpu(MlirOperation module) {
  return get_attr(module, "gpu.container_module").ptr;
}

// Code that only launches a GPU's kernels gains nothing from needing the newest CPU, nor does other
// code from needing dot instructions that it does not use.
static Cpu cpu_for(Builder *b, MlirOperation module, const char *name, const char *triple) {
  Cpu cpu = find_cpu(b, name, triple);
  if (is_for_gpu(module))
    return find_cpu(b, "generic", cpu.triple);
  if (cpu.target->only_adds_dots && !find_missing_dots(b, module, without_dots(cpu.target)).count)
    cpu.target = without_dots(cpu.target);
  return cpu;
}

typedef struct {
  MlirModule module;
  const char *cpu, *triple, *path;
  TallowForeignCode *code;
} Request;

static void choose_cpu(Builder *b, void *data) {
  const Request *request = data;
  tile_for(b, mlirModuleGetOperation(request->module), request->cpu, request->triple);
}

bool tallow_program_choose_cpu(TallowProgram *program, const char *cpu, const char *triple) {
  return with_module(program, choose_cpu, &(Request){program->module, cpu, triple});
}

static void use_libdevice(Builder *b, void *data) {
  const Request *request = data;
  set_attr(mlirModuleGetOperation(request->module), ATTR_LIBDEVICE, string_attr(b, request->path));
}

bool tallow_program_use_libdevice(TallowProgram *program, const char *path) {
  return with_module(program, use_libdevice, &(Request){program->module, .path = path});
}

static void write_code(Builder *b, void *data) {
  const Request *request = data;
  MlirOperation module = mlirModuleGetOperation(request->module);
  Cpu cpu = cpu_for(b, module, request->cpu, request->triple);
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

//===- Several CPUs ---------------------------------------------------------------------------===//

typedef LIST(const char *) Names;

// Whether it has tensors of 8-bit integers, in the torch dialect or the builtin one.
static bool has_bytes(Builder *b, MlirOperation module) {
  Ops ops = ops_under(b, module);
  Map seen = {0};
  for (int i = 0; i < ops.count; i++)
    for (int j = 0; j < operand_count(ops.at[i]); j++) {
      MlirType type = type_of(operand(ops.at[i], j));
      const char *text = map_get(&seen, type.ptr) ? "" : type_text(b, type);
      if (strstr(text, "i8>") || strstr(text, "int8>"))
        return true;
      map_put(b, &seen, type.ptr, type.ptr);
    }
  return false;
}

// One name for each target in the list that would give this program other code.
static Names list_cpus(Builder *b, MlirOperation module, const char *cpus, const char *triple) {
  if (!cpus || !*cpus) {
    bool is_x86 = strcmp(find_cpu(b, "host", NULL).target->architecture->name, "x86_64") == 0;
    cpus = triple && *triple ? "generic" : is_x86 ? "host,avx2,avx512,avx512vnni" : "host";
  }
  bool may_use_dots = has_bytes(b, module);
  Names names = {0};
  Map seen = {0};
  for (const char *next = cpus; next; next = *next ? next + 1 : NULL) {
    next += strspn(next, " ");
    const char *name = format(b, "%.*s", (int)strcspn(next, ", "), next);
    next += strlen(name) + strspn(next + strlen(name), " ");
    if (!*name || (*next && *next != ','))
      fail(b, "there is no CPU target '%s': a list has names, separated by commas", cpus);
    const CpuTarget *target = find_cpu(b, name, triple).target;
    target = may_use_dots ? target : without_dots(target);
    if (!map_get(&seen, target))
      PUSH(b, names, name);
    map_put(b, &seen, target, target);
  }
  return names;
}

typedef struct {
  TallowProgram *program;
  const char *cpus, *triple;
  TallowTextVisitor visit;
  void *user;
  const char *pipeline, *folder;
  TallowBuilds *builds;
  MlirOperation copy; // that is being compiled
} Job;

static void visit_cpus(Builder *b, void *data) {
  const Job *job = data;
  Names names = list_cpus(b, mlirModuleGetOperation(job->program->module), job->cpus, job->triple);
  for (int i = 0; i < names.count; i++)
    job->visit(names.at[i], job->user);
}

bool tallow_program_for_each_cpu(TallowProgram *program, const char *cpus, const char *triple,
                                 TallowTextVisitor visit, void *user) {
  return with_module(program, visit_cpus, &(Job){program, cpus, triple, visit, user});
}

static void compile_copy(Builder *b, Job *job, const char *cpu) {
  if (job->copy.ptr)
    mlirOperationDestroy(job->copy);
  job->copy = (MlirOperation){0};
  job->copy = mlirOperationClone(mlirModuleGetOperation(job->program->module));
  tile_for(b, job->copy, cpu, job->triple);
  run_pipeline(b, job->program, job->copy, job->pipeline);
}

static const char *write_build(Builder *b, const Job *job, Cpu cpu) {
  const char *path = format(b, "%s/%s.so", job->folder, cpu.target->name);
  write_shared_object(b, job->copy, &cpu, path);
  return attr_string(string_attr(b, path));
}

static void write_builds(Builder *b, void *data) {
  Job *job = data;
  Names names = list_cpus(b, mlirModuleGetOperation(job->program->module), job->cpus, job->triple);
  if (names.count > MAX_BUILDS)
    fail(b, "a module can have builds for at most %d CPUs", MAX_BUILDS);
  Map paths = {0}; // by target
  for (int i = 0; i < names.count; i++) {
    if (!job->copy.ptr || !is_for_gpu(job->copy)) // a GPU's kernels are the same for every CPU
      compile_copy(b, job, names.at[i]);
    Cpu cpu = cpu_for(b, job->copy, names.at[i], job->triple);
    if (map_get(&paths, cpu.target))
      continue;
    const char *path = job->program->build_paths[job->builds->count++] = write_build(b, job, cpu);
    map_put(b, &paths, cpu.target, path);
  }
  Cpu host = cpu_for(b, job->copy, "host", NULL);
  const char *path = map_get(&paths, host.target);
  job->builds->host = path ? path : write_build(b, job, host);
}

bool tallow_program_write_builds(TallowProgram *program, const char *pipeline, const char *cpus,
                                 const char *triple, const char *folder, TallowBuilds *builds) {
  *builds = (TallowBuilds){.paths = program->build_paths};
  Job job = {program, cpus, triple, .pipeline = pipeline, folder, builds};
  bool written = with_module(program, write_builds, &job);
  if (job.copy.ptr && !program->is_abandoned)
    mlirOperationDestroy(job.copy);
  return written;
}
