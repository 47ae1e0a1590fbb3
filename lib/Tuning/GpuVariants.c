// Compiles each variant of a GPU's kernel into a module of its own, on several threads, and starts
// it on the device. So one that fails, as for want of shared memory, costs no other its turn.
#include "Support/Integers.h"
#include "Target/Host/ArgumentBuffer.h"
#include "Target/LLVM/SharedObject.h"
#include "Tuning/Tuner.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

typedef struct {
  Variant *variant;
  const char *source, *name, *path;
  const Cpu *cpu;
  const char *pipeline;
  TallowProgram *program;
} Job;

typedef struct {
  Job *jobs;
  int count;
  atomic_int next;
} Jobs;

static void write_code(Builder *b, void *data) {
  const Job *job = data;
  MlirOperation module = mlirModuleGetOperation(job->program->module);
  run_pipeline(b, job->program, module, job->pipeline);
  define_table(b, &(ModuleCode){module}, LAUNCHERS_SYMBOL,
               LITERAL(Fields, Field, {launcher_name(b, job->name)}));
  write_shared_object(b, module, job->cpu, job->path);
}

// Contexts are not shared between threads, so each job parses its kernel into a new one.
static void run_job(Job *job) {
  Variant *variant = job->variant;
  job->program = tallow_program_create();
  bool is_written = job->program &&
                    tallow_program_parse(job->program, job->source, strlen(job->source)) &&
                    with_module(job->program, write_code, job);
  tallow_program_free(job->program);
  if (!is_written || tallow_module_load(job->path, NULL, 0, 1, &variant->module) ||
      tallow_module_start(variant->module, NULL, NULL))
    return;
  const TallowLauncher *launchers = open_launchers(job->path, &variant->library);
  variant->launcher = launchers ? *launchers : NULL;
}

static void *run_jobs(void *data) {
  Jobs *all = data;
  for (int i = 0; (i = all->next++) < all->count;)
    run_job(&all->jobs[i]);
  return NULL;
}

// A module with this kernel alone, and with the attributes of the one that it comes from.
static const char *print_alone(Tuner *t, const Variant *variant) {
  Builder *b = t->b;
  MlirOperation origin = mlirModuleGetOperation(t->program->module);
  t->copy = mlirModuleGetOperation(mlirModuleCreateEmpty(b->loc));
  for (intptr_t i = 0; i < mlirOperationGetNumAttributes(origin); i++) {
    MlirNamedAttribute own = mlirOperationGetAttribute(origin, i);
    mlirOperationSetAttributeByName(t->copy, mlirIdentifierStr(own.name), own.attribute);
  }
  move_to_end(b, body_of(t->copy));
  MlirOperation kernel = insert_op(b, mlirOperationClone(t->kernels.at[variant->kernel]));
  write_config(b, kernel, &variant->config);
  const char *text = op_text(b, t->copy);
  drop_copy(t);
  return text;
}

void compile_gpu_variants(Tuner *t, Variants variants) {
  Builder *b = t->b;
  const char *pipeline =
      remaining_pipeline(b, mlirModuleGetOperation(t->program->module), t->options.pipeline);
  Jobs all = {NEW(b, Job, variants.count), variants.count};
  for (int i = 0; i < variants.count; i++) {
    Variant *variant = variants.at[i];
    const char *source = print_alone(t, variant);
    all.jobs[i] = (Job){variant,
                        source,
                        attr_string(get_attr(t->kernels.at[variant->kernel], "sym_name")),
                        format(b, "%s/variant-%d.so", t->folder, t->variants.count),
                        &t->cpu,
                        pipeline};
    PUSH(b, t->variants, variant);
  }
  int64_t wanted =
      smaller(t->options.threads ? t->options.threads : tallow_default_threads(), variants.count);
  pthread_t *helpers = NEW(b, pthread_t, wanted);
  int started = 0;
  while (started < wanted - 1 && !pthread_create(&helpers[started], NULL, run_jobs, &all))
    started++;
  run_jobs(&all);
  for (int i = 0; i < started; i++)
    pthread_join(helpers[i], NULL);
}
