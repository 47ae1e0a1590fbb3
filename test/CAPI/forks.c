// A child calls with several threads, and compiles, after its parent has used threads of its own.
// The linker's failure is noticed though SIGCHLD is ignored.
// RUN: test-forks %t
#include "Check.h"

#include <dirent.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { LENGTH = 1 << 20, SECONDS = 60 }; // which is enough to start a thread pool

// For LENGTH ones it answers as SCALING_PROGRAM does, but in tasks that threads can share.
static TallowModule *compile_product(const char *path, float weight) {
  const char *text = "!vector = !torch.vtensor<[?],f32>\n"
                     "!scalar = !torch.vtensor<[],f32>\n"
                     "func.func @f(%x: !vector) -> !vector {\n"
                     "  %w = torch.vtensor.literal(dense_resource<w> : tensor<f32>) : !scalar\n"
                     "  %y = torch.aten.mul.Tensor %x, %w : !vector, !scalar -> !vector\n"
                     "  return %y : !vector\n"
                     "}\n";
  return compile_text(text, path, weight * LENGTH);
}

static int count_threads(void) {
  DIR *tasks = opendir("/proc/self/task");
  int count = 0;
  for (const struct dirent *entry = NULL; tasks && (entry = readdir(tasks));)
    count += entry->d_name[0] != '.';
  CHECK(tasks && !closedir(tasks));
  return count;
}

static void fork_and_call(TallowModule *module, const char *path, int generations) {
  call_scaling(module, 2, LENGTH, 3);
  CHECK(count_threads() >= 3);
  if (!generations)
    return;
  pid_t child = fork();
  if (!child) {
    alarm(SECONDS);
    fork_and_call(module, path, generations - 1);
    TallowModule *own = compile_product(path, 3);
    call_scaling(own, 3, LENGTH, 2);
    _exit(EXIT_SUCCESS);
  }
  int status = 1;
  CHECK(waitpid(child, &status, 0) == child && !status);
  call_scaling(module, 2, LENGTH, 3);
}

// The object file fits within the limit on a file's size, but the shared object does not.
static void fail_to_link(const char *path) {
  TallowProgram *program = tallow_program_create();
  CHECK(parse(program, "func.func @f() { return }") && tallow_program_run(program, CPU_PIPELINE));
  CHECK(tallow_program_write_shared_object(program, "host", path));
  struct stat about;
  struct rlimit before;
  CHECK(!stat(path, &about) && !getrlimit(RLIMIT_FSIZE, &before));
  CHECK(signal(SIGXFSZ, SIG_IGN) != SIG_ERR);
  CHECK(!setrlimit(RLIMIT_FSIZE, &(struct rlimit){(rlim_t)about.st_size - 1, before.rlim_max}));
  CHECK(!tallow_program_write_shared_object(program, "host", path));
  CHECK(!setrlimit(RLIMIT_FSIZE, &before));
  CHECK(reports(program, "the linker could not write"));
  tallow_program_free(program);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  TallowModule *module = compile_product(argv[1], 2);
  fork_and_call(module, argv[1], 2);
  tallow_module_free(module);

  CHECK(signal(SIGCHLD, SIG_IGN) != SIG_ERR);
  tallow_module_free(compile_scaling(argv[1], 2));
  fail_to_link(argv[1]);
  return EXIT_SUCCESS;
}
