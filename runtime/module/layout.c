// Compares an argument's strides with the example's, and finds elements that share memory.
#include "module/layout.h"
#include "base/system.h"
#include "base/tensor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

//===- Strides --------------------------------------------------------------------------------===//

bool take_required_strides(const Binding *binding, TallowView *view) {
  const Layout *layout = &binding->layout;
  if (layout->kind == EXACT_STRIDES)
    memcpy(view->strides, layout->strides, sizeof view->strides);
  if (layout->kind == DENSE_IN_ORDER) {
    TallowView ordered = permuted(view, binding->order);
    ordered = dense_view(&ordered.tensor);
    for (int dim = 0; dim < view->tensor.rank; dim++)
      view->strides[binding->order[dim]] = ordered.strides[dim];
  }
  return layout->kind == EXACT_STRIDES || layout->kind == DENSE_IN_ORDER;
}

static TypeText strides_text(const TallowView *view) {
  TypeText strides;
  char *end = stpcpy(strides.text, "(");
  for (int dim = 0; dim < view->tensor.rank; dim++)
    end += sprintf(end, "%s%lld", dim ? ", " : "", (long long)view->strides[dim]);
  memcpy(end, ")", 2);
  return strides;
}

TallowStatus check_layout(const Binding *binding, const TallowPort *declared,
                          const TallowView *view, uint64_t byte_offset) {
  TallowView wanted = *view;
  if (!take_required_strides(binding, &wanted) || !count_elements(&view->tensor))
    return TALLOW_OK;
  long long position = binding->argument;
  for (int dim = 0; dim < view->tensor.rank; dim++)
    if (view->tensor.sizes[dim] > 1 && view->strides[dim] != wanted.strides[dim])
      return report(TALLOW_INVALID_ARGUMENT,
                    "input %lld '%s' has the strides %s, but the program depends on its layout in "
                    "memory: give it the example's strides, %s, or compile for this layout",
                    position, declared->name, strides_text(view).text, strides_text(&wanted).text);
  if (binding->layout.offset == NONE)
    return TALLOW_OK;
  unsigned long long offset =
      (uint64_t)binding->layout.offset * (uint64_t)dtypes[declared->dtype].bytes;
  if (byte_offset == offset)
    return TALLOW_OK;
  return report(TALLOW_INVALID_ARGUMENT,
                "input %lld '%s' has the byte_offset %llu, but the program depends on its layout "
                "in memory: give it the example's, %llu, or compile for this layout",
                position, declared->name, (unsigned long long)byte_offset, offset);
}

//===- Shared memory --------------------------------------------------------------------------===//

// The addresses from `first` to `last`, with a bit for each once `marks` is set.
typedef struct {
  intptr_t first, last;
  unsigned char *marks;
} Span;

static Span span_of(const TallowView *view) {
  int64_t bytes = dtypes[view->tensor.dtype].bytes;
  Span span = {(intptr_t)view->tensor.data, (intptr_t)view->tensor.data + bytes - 1};
  for (int dim = 0; dim < view->tensor.rank; dim++)
    *(view->strides[dim] < 0 ? &span.first : &span.last) +=
        (view->tensor.sizes[dim] - 1) * view->strides[dim] * bytes;
  return span;
}

// Says whether a byte of the view is marked in the span. With `adds`, it marks each as it goes.
static bool meets_marks(const Span *span, const TallowView *view, int dim, intptr_t at, bool adds) {
  int64_t bytes = dtypes[view->tensor.dtype].bytes;
  if (dim < view->tensor.rank) {
    for (int64_t i = 0; i < view->tensor.sizes[dim]; i++)
      if (meets_marks(span, view, dim + 1, at + i * view->strides[dim] * bytes, adds))
        return true;
    return false;
  }
  for (intptr_t byte = at; byte < at + bytes; byte++) {
    if (byte < span->first || byte > span->last)
      continue;
    unsigned char *bits = &span->marks[(byte - span->first) / 8];
    unsigned bit = 1U << (byte - span->first) % 8;
    if (*bits & bit)
      return true;
    *bits |= adds ? bit : 0;
  }
  return false;
}

// True if each dimension steps over all that those with smaller strides reach.
static bool has_nested_dims(const TallowView *view) {
  const int64_t *sizes = view->tensor.sizes;
  for (int dim = 0; dim < view->tensor.rank; dim++) {
    long long reach = 0;
    for (int other = 0; other < view->tensor.rank; other++)
      if (other != dim && llabs(view->strides[other]) <= llabs(view->strides[dim]))
        reach += (sizes[other] - 1) * llabs(view->strides[other]);
    if (sizes[dim] > 1 && reach >= llabs(view->strides[dim]))
      return false;
  }
  return true;
}

// Two views may lie in the same range and yet interleave, as the halves of a matrix's rows do. A
// view is compared with itself by giving it twice.
static TallowStatus find_overlap(const TallowView *x, const TallowView *y, bool *overlaps) {
  *overlaps = false;
  if (!count_elements(&x->tensor) || !count_elements(&y->tensor) || (x == y && has_nested_dims(x)))
    return TALLOW_OK;
  Span span = span_of(x);
  Span other = span_of(y);
  span.first = span.first > other.first ? span.first : other.first;
  span.last = span.last < other.last ? span.last : other.last;
  if (span.first > span.last)
    return TALLOW_OK;
  span.marks = new_array((span.last - span.first) / 8, 1);
  if (!span.marks)
    return out_of_memory();
  *overlaps = meets_marks(&span, x, 0, (intptr_t)x->tensor.data, true) ||
              (x != y && meets_marks(&span, y, 0, (intptr_t)y->tensor.data, false));
  free(span.marks);
  return TALLOW_OK;
}

static TallowStatus check_written(const TallowSignature *signature, const TallowView *arguments,
                                  long long i) {
  bool overlaps = false;
  TallowStatus status = find_overlap(&arguments[i], &arguments[i], &overlaps);
  if (overlaps)
    return report(TALLOW_INVALID_ARGUMENT,
                  "input %lld is written to, so its elements must not share memory with each "
                  "other: pass a copy",
                  i);
  for (long long j = 0; j < signature->input_count && !status; j++) {
    status = i == j ? TALLOW_OK : find_overlap(&arguments[i], &arguments[j], &overlaps);
    if (overlaps)
      return report(TALLOW_INVALID_ARGUMENT,
                    "input %lld is written to, so it must not share memory with input %lld: pass "
                    "a copy",
                    i, j);
  }
  return status;
}

TallowStatus check_unshared(const TallowSignature *signature, const TallowView *arguments) {
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < signature->input_count && !status; i++)
    if (signature->is_written[i])
      status = check_written(signature, arguments, i);
  return status;
}
