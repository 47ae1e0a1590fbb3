// Under any cap on its memory, a process gets its work done, or is told that memory ran out.
// RUN: test-exhaustion %t.so
// The sanitizers need more address space than any cap leaves.
// UNSUPPORTED: sanitizers
#include "Check.h"

#include <sys/resource.h>
#include <sys/wait.h>

enum { MIB = 1 << 20, RAN_OUT = 3, CHAIN_OPS = 100, BLOB_BYTES = 24 * MIB };

static void cap_growth_at(int64_t bytes) {
  char pages[32] = "";
  FILE *sizes = fopen("/proc/self/statm", "r");
  CHECK(sizes && fgets(pages, sizeof pages, sizes) && !fclose(sizes));
  rlim_t cap = (rlim_t)(strtoll(pages, NULL, 10) * getpagesize() + bytes);
  CHECK(!setrlimit(RLIMIT_AS, &(struct rlimit){cap, cap}));
}

static void require_step(TallowProgram *program, bool succeeded) {
  if (succeeded)
    return;
  CHECK(!program || tallow_program_ran_out_of_memory(program));
  tallow_program_free(program);
  _exit(RAN_OUT);
}

static TallowProgram *parsed(const char *text) {
  TallowProgram *program = tallow_program_create();
  require_step(program, program && parse(program, text));
  return program;
}

// Many small allocations: each of these ops is lowered to hundreds.
static void lower_many_ops(int64_t spare_bytes, const char *path) {
  (void)path;
  char *text = NULL;
  size_t bytes = 0;
  FILE *out = open_memstream(&text, &bytes);
  (void)fputs("!t = !torch.vtensor<[?],f64>\nfunc.func @f(%0: !t) -> !t {\n", out);
  for (int i = 0; i < CHAIN_OPS; i++)
    (void)fprintf(out, "%%%d = torch.aten.special_bessel_y1 %%%d : !t -> !t\n", i + 1, i);
  (void)fprintf(out, "return %%%d : !t }", CHAIN_OPS);
  CHECK(!fclose(out));
  cap_growth_at(spare_bytes);
  TallowProgram *program = parsed(text);
  require_step(program, tallow_program_run(program, "builtin.module(convert-torch-to-upstream)"));
}

// A few large ones, inside MLIR's parser and printer.
static void copy_a_large_constant(int64_t spare_bytes, const char *path) {
  (void)path;
  char *text = malloc(2 * BLOB_BYTES + 256);
  char *digits = stpcpy(text, "%0 = arith.constant dense<\"0x01");
  char *end = (char *)memset(digits, '0', 2 * BLOB_BYTES - 2) + 2 * BLOB_BYTES - 2;
  (void)sprintf(end, "\"> : tensor<%dxi8>", BLOB_BYTES);
  cap_growth_at(spare_bytes);
  TallowProgram *program = parsed(text);
  const char *printed = tallow_program_print(program, false);
  require_step(program, printed);
  CHECK(strlen(printed) > 2 * BLOB_BYTES);
}

// The argument, the result, and the stacks of a team of threads.
static void call_with_threads(int64_t spare_bytes, const char *path) {
  TallowModule *module = compile_scaling(path, 2);
  int64_t length = MIB;
  DLTensor input = {&(float){1}, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &length, &(int64_t){0}};
  DLManagedTensor *output = NULL;
  cap_growth_at(spare_bytes);
  TallowStatus status =
      tallow_module_invoke(module, 0, &input, 1, &output, &(TallowCallOptions){3});
  if (status == TALLOW_OUT_OF_MEMORY)
    _exit(RAN_OUT);
  CHECK(!status && ((const float *)output->dl_tensor.data)[length - 1] == 2 * MIB);
}

// Raises the cap until the work is done, in a new process each time.
static void sweep(void (*work)(int64_t spare_bytes, const char *path), int64_t step,
                  const char *path) {
  int refusals = 0;
  for (int status = 0;; refusals++) {
    pid_t child = fork();
    if (!child) {
      work(refusals * step, path);
      _exit(EXIT_SUCCESS);
    }
    CHECK(waitpid(child, &status, 0) == child && WIFEXITED(status));
    if (WEXITSTATUS(status) == EXIT_SUCCESS)
      break;
    CHECK(WEXITSTATUS(status) == RAN_OUT && refusals < 64);
  }
  CHECK(refusals > 1);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  sweep(lower_many_ops, 12 * MIB, argv[1]);
  sweep(copy_a_large_constant, 36 * MIB, argv[1]);
  sweep(call_with_threads, 4 * MIB, argv[1]);
  return EXIT_SUCCESS;
}
