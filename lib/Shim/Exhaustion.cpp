// Makes LLVM's allocators throw as `new` does, and catches both.
#include "Shim/Exhaustion.h"

#include <llvm/Support/ErrorHandling.h>
#include <mutex>
#include <new>

bool survive_exhaustion(void (*step)(void *data), void *data) {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::install_bad_alloc_error_handler(
        [](void *, const char *, bool) { throw std::bad_alloc(); });
  });
  try {
    step(data);
    return true;
  } catch (const std::bad_alloc &) {
    return false;
  }
}
