// Callers whose structs of options are smaller or larger than the library's are understood.
// RUN: rm -rf %t && mkdir %t && test-options %t
#include "Check.h"

#include <limits.h>
#include <sys/mman.h>

// A copy at the very end of readable memory, so that reading more than `bytes` is a crash.
static void *at_the_edge(const void *options, size_t bytes) {
  size_t page = (size_t)getpagesize();
  char *memory = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED && !mprotect(memory + page, page, PROT_NONE));
  return memcpy(memory + page - bytes, options, bytes);
}

static bool stop(void *user, const TallowEvent *event) {
  (void)user;
  (void)event;
  return false;
}

static TallowStatus invoke(TallowModule *module, const void *options, size_t bytes) {
  DLTensor input = {(float[]){1, 2}, {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, (int64_t[]){2}};
  DLManagedTensor *output = NULL;
  TallowStatus status = tallow_context_invoke_sized(tallow_module_context(module), 0, &input, 1,
                                                    &output, at_the_edge(options, bytes), bytes);
  if (status)
    return status;
  CHECK(((float *)output->dl_tensor.data)[1] == 2 * 3 * 5);
  output->deleter(output);
  return TALLOW_OK;
}

static void call_with_each_size(TallowModule *module) {
  struct {
    TallowCallOptions known;
    int64_t newer;
  } options = {{.threads = 1, .observe = stop}};
  CHECK(invoke(module, &options, offsetof(TallowCallOptions, observe)) == TALLOW_OK);
  CHECK(invoke(module, &options, sizeof options.known) == TALLOW_STOPPED);
  CHECK(invoke(module, &options, sizeof options) == TALLOW_STOPPED);
  options.newer = 1;
  CHECK(invoke(module, &options, sizeof options) == TALLOW_INVALID_ARGUMENT);
  CHECK(strstr(tallow_last_error(), "upgrade Tallow"));
}

// The parentheses keep the macros away, as in a program that was built before there were any.
static void save_and_open_without_sizes(TallowModule *module, const char *folder) {
  TallowSaveOptions saving = {.threads = 1};
  CHECK(!(tallow_module_save)(module, folder,
                              at_the_edge(&saving, offsetof(TallowSaveOptions, builds))));
  TallowModule *opened = NULL;
  CHECK(!(tallow_module_open_with)(folder, at_the_edge(&(bool){true}, sizeof(bool)), &opened));
  call_scaling(opened, 5, 3, 1);
  tallow_module_free(opened);
  CHECK(tallow_module_open_with(folder, &(TallowOpenOptions){.cpu = "z80"}, &opened) ==
        TALLOW_INVALID_ARGUMENT);
}

int main(int argc, char **argv) {
  CHECK(argc == 2);
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/code.so", argv[1]);
  TallowModule *module = compile_scaling(path, 5);
  call_with_each_size(module);
  save_and_open_without_sizes(module, argv[1]);
  tallow_module_free(module);
  return EXIT_SUCCESS;
}
