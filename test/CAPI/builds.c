// A program is saved with a build for each CPU, and another program's build is refused among them.
// REQUIRES: x86_64
// RUN: rm -rf %t && mkdir -p %t/scratch && cd %t && test-builds
#include "Check.h"

static const TallowWeight weight = {"w", {&(float){2}, TALLOW_F32}};

static void save_for_two_cpus(void) {
  TallowProgram *program = tallow_program_create();
  TallowBuilds builds;
  CHECK(program && parse(program, SCALING_PROGRAM));
  CHECK(tallow_program_write_builds(program, CPU_PIPELINE, "avx512,generic", NULL, "scratch",
                                    &builds));
  CHECK(builds.count == 2 && strstr(tallow_program_print(program, false), "torch.aten.sum"));
  TallowSaveOptions options = {.builds = builds.paths, .build_count = builds.count};
  CHECK(!tallow_save_code(builds.host, &weight, 1, "module", &options));
  tallow_program_free(program);
}

// It has the same types, but reads another weight.
static void compile_another_program(const char *path) {
  char text[] = SCALING_PROGRAM;
  strstr(text, "<w>")[1] = 'v';
  TallowProgram *program = tallow_program_create();
  CHECK(program && parse(program, text) && tallow_program_run(program, CPU_PIPELINE));
  CHECK(tallow_program_write_shared_object(program, "avx2", path));
  tallow_program_free(program);
}

int main(void) {
  save_for_two_cpus();
  TallowModule *module = NULL;
  CHECK(!tallow_module_open_with("module", &(TallowOpenOptions){.cpu = "generic"}, &module));
  CHECK(strcmp(tallow_module_cpus(module), "generic,avx512") == 0);
  CHECK(strcmp(tallow_module_cpu(module), "generic") == 0);
  call_scaling(module, 2, 37, 1);

  const char *paths[] = {NULL, "scratch/other.so"};
  TallowSaveOptions options = {.builds = paths, .build_count = 2};
  compile_another_program(paths[1]);
  CHECK(tallow_module_save(module, "again", &options) == TALLOW_INVALID_ARGUMENT);
  CHECK(strstr(tallow_last_error(), "the build for avx2 cannot share the module's weights"));
  CHECK(!truncate(paths[1], 1000));
  CHECK(tallow_module_save(module, "again", &options) == TALLOW_INVALID_MODULE);
  CHECK(access("again", F_OK));
  tallow_module_free(module);
  return EXIT_SUCCESS;
}
