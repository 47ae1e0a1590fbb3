// Compiles and loads the module as it is, and batches of variants of its kernels.
#include "Analysis/Dataflow.h"
#include "Target/CPU/Kernel.h"
#include "Target/Host/ArgumentBuffer.h"
#include "Target/LLVM/SharedObject.h"
#include "Tuning/Tuner.h"

#include <dlfcn.h>
#include <errno.h>
#include <ftw.h>
#include <stdlib.h>
#include <string.h>

void drop_copy(Tuner *t) {
  if (t->copy.ptr)
    mlirOperationDestroy(t->copy);
  t->copy = (MlirOperation){0};
}

// Each file has a name of its own, since the loader knows libraries by their paths.
static const char *write_copy(Tuner *t, const char *pipeline, const char *name) {
  run_pipeline(t->b, t->program, t->copy, pipeline);
  const char *path = format(t->b, "%s/%s.so", t->folder, name);
  write_shared_object(t->b, t->copy, &t->cpu, path);
  drop_copy(t);
  return path;
}

void load_module(Tuner *t) {
  Builder *b = t->b;
  const char *temporary = getenv("TMPDIR");
  t->folder = mkdtemp((char *)format(b, "%s/tallow-XXXXXX", temporary ? temporary : P_tmpdir));
  if (!t->folder)
    fail(b, "cannot make a temporary folder: %s", strerror(errno));
  t->copy = mlirOperationClone(mlirModuleGetOperation(t->program->module));
  const char *path = write_copy(t, t->options.pipeline, "module");
  const TallowTuningOptions *o = &t->options;
  TallowStatus status =
      tallow_module_load_with(path, o->weights, o->weight_count,
                              &(TallowLoadOptions){(int)o->threads, o->interfaces}, &t->module);
  if (status || tallow_module_start(t->module, NULL, NULL))
    fail(b, "cannot tune: %s", tallow_last_error());
}

const TallowLauncher *open_launchers(const char *path, void **library) {
  *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  return *library ? (const TallowLauncher *)dlsym(*library, LAUNCHERS_SYMBOL) : NULL;
}

typedef struct {
  Tuner *t;
  Variants variants;
} Batch;

static void compile_batch(Builder *b, void *data) {
  const Batch *batch = data;
  Tuner *t = batch->t;
  MlirOperation module = t->copy = mlirModuleGetOperation(mlirModuleCreateEmpty(b->loc));
  Fields launchers = {0};
  for (int i = 0; i < batch->variants.count; i++) {
    const Variant *variant = batch->variants.at[i];
    const char *name = format(b, "variant_%d", i);
    move_to_end(b, body_of(module));
    MlirOperation kernel = insert_op(b, mlirOperationClone(t->kernels.at[variant->kernel]));
    set_attr(kernel, "sym_name", string_attr(b, name));
    write_config(b, kernel, &variant->config);
    emit_kernel(b, module, kernel, t->rules.cpu);
    mlirOperationDestroy(kernel);
    PUSH(b, launchers, (Field){launcher_name(b, name)});
  }
  define_table(b, &(ModuleCode){module}, LAUNCHERS_SYMBOL, launchers);
  const char *path = write_copy(t, "builtin.module(tallow-llvm-pipeline)",
                                format(b, "variants-%d", t->libraries.count));
  PUSH(b, t->libraries, NULL);
  const TallowLauncher *table = open_launchers(path, &t->libraries.at[t->libraries.count - 1]);
  if (!table)
    give_up(b);
  for (int i = 0; i < batch->variants.count; i++)
    batch->variants.at[i]->launcher = table[i];
}

void compile_variants(Tuner *t, Variants variants) {
  if (t->rules.chip)
    compile_gpu_variants(t, variants);
  else
    attempt_quietly(t->b, compile_batch, &(Batch){t, variants});
  drop_copy(t);
}

void release_variants(Tuner *t, Choice kept) {
  for (int i = 0; i < t->variants.count; i++) {
    Variant *variant = t->variants.at[i];
    if (kept && kept[variant->kernel] == variant)
      continue;
    tallow_module_free(variant->module);
    if (variant->library)
      dlclose(variant->library);
    variant->module = variant->library = NULL;
  }
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

void release_code(Tuner *t) {
  drop_copy(t);
  release_variants(t, NULL);
  tallow_module_free(t->module);
  for (int i = 0; i < t->libraries.count; i++)
    if (t->libraries.at[i])
      dlclose(t->libraries.at[i]);
  if (t->folder)
    nftw(t->folder, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
}
