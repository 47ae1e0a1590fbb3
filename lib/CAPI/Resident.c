// Gives back the pages of the compiler's own code, which a process that has compiled no longer
// needs.
#include "tallow/compiler.h"

#include <llvm-c/Core.h>

#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static bool holds(const struct dl_phdr_info *object, uintptr_t address) {
  for (int i = 0; i < object->dlpi_phnum; i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    if (segment->p_type == PT_LOAD &&
        address - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
      return true;
  }
  return false;
}

// MLIR's C API is linked statically, so no function that C can name lies in its library.
static bool is_compiler(const struct dl_phdr_info *object) {
  return holds(object, (uintptr_t)tallow_trim_compiler) ||
         holds(object, (uintptr_t)LLVMContextCreate) || strstr(object->dlpi_name, "/libMLIR.so");
}

// A segment that was never writable is read from its file again when it is needed.
static int drop_pages(struct dl_phdr_info *object, size_t size, void *data) {
  (void)size;
  (void)data;
  uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
  for (int i = 0; i < object->dlpi_phnum && is_compiler(object); i++) {
    const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
    uintptr_t first = object->dlpi_addr + segment->p_vaddr;
    uintptr_t start = (first + page - 1) / page * page;
    uintptr_t end = (first + segment->p_memsz) / page * page;
    if (segment->p_type == PT_LOAD && !(segment->p_flags & PF_W) && start < end)
      madvise((void *)start, end - start, MADV_DONTNEED); // NOLINT(performance-no-int-to-ptr)
  }
  return 0;
}

void tallow_trim_compiler(void) { dl_iterate_phdr(drop_pages, NULL); }
