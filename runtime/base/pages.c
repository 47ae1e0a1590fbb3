// Tracks writes to pages with userfaultfd's asynchronous write protection.
#include "tallow/spans.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

// Linux 6.7's interface, which the headers of the oldest supported systems lack.
enum {
  USER_MODE_ONLY = 1, // It needs no privilege. The kernel's own writes are tracked all the same.
  FEATURE_WP_UNPOPULATED = 1 << 13,
  FEATURE_WP_ASYNC = 1 << 15,
  REGISTER_MODE_WP = 1 << 1,
  SCAN_WP_MATCHING = 1 << 0,
  SCAN_CHECK_WPASYNC = 1 << 1,
  CATEGORY_WRITTEN = 1 << 1,
};

enum { PID_BITS = 22 };

typedef struct {
  uint64_t start, end, categories;
} PageRegion;

typedef struct {
  uint64_t size, flags, start, end, walk_end, vec, vec_len, max_pages;
  uint64_t category_inverted, category_mask, category_anyof_mask, return_mask;
} PageScan;

// Gives the number of regions of written pages that it put in `found`, or -1.
static int scan(const TallowPageTracker *tracker, TallowSpan span, int flags, PageRegion *found) {
  PageScan request = {
      .size = sizeof request,
      .flags = SCAN_CHECK_WPASYNC | (uint64_t)flags,
      .start = (uintptr_t)span.data,
      .end = (uintptr_t)span.data + (uint64_t)span.bytes,
      .vec = (uintptr_t)found,
      .vec_len = found != NULL,
      .category_mask = CATEGORY_WRITTEN,
      .return_mask = CATEGORY_WRITTEN,
  };
  return ioctl(tracker->pagemap, _IOWR('f', 16, PageScan), &request);
}

bool tallow_open_page_tracker(TallowPageTracker *tracker) {
  struct uffdio_api api = {.api = UFFD_API, .features = FEATURE_WP_ASYNC | FEATURE_WP_UNPOPULATED};
  tracker->faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC | USER_MODE_ONLY);
  if (tracker->faults < 0)
    return false;
  if (ioctl(tracker->faults, UFFDIO_API, &api) == 0) {
    tracker->pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
    if (tracker->pagemap >= 0)
      return true;
  }
  close(tracker->faults);
  return false;
}

bool tallow_track_pages(const TallowPageTracker *tracker, const void *data, int64_t bytes) {
  struct uffdio_register request = {.range = {(uintptr_t)data, (uint64_t)bytes},
                                    .mode = REGISTER_MODE_WP};
  return ioctl(tracker->faults, UFFDIO_REGISTER, &request) == 0 &&
         scan(tracker, (TallowSpan){.data = data, .bytes = bytes}, SCAN_WP_MATCHING, NULL) == 0;
}

// It changes with each page fault of any thread, and is another number in a child process.
static int64_t fault_mark(void) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  return (int64_t)((uint64_t)(usage.ru_minflt + usage.ru_majflt) << PID_BITS | (uint64_t)getpid());
}

bool tallow_pages_are_clean(const TallowPageTracker *tracker, const TallowSpan *spans,
                            int64_t count, int64_t *clean_at) {
  if (count <= 0)
    return count == 0;
  int64_t mark = fault_mark();
  if (mark == *clean_at)
    return true;
  PageRegion written;
  for (int64_t i = 0; i < count; i++)
    if (scan(tracker, spans[i], 0, &written) != 0)
      return false;
  *clean_at = mark;
  return true;
}
