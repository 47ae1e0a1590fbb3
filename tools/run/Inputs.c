// Turns the numbers and the files on the command line into tensors.
#include "Run.h"
#include "module/layout.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

const char *without_at(const char *text) { return text + (*text == '@'); }

static bool parse_number(const char *text, long double *number) {
  char *end = NULL;
  *number = strcasecmp(text, "true") == 0;
  if (*number == 1 || strcasecmp(text, "false") == 0)
    return true;
  *number = strtold(text, &end);
  return *text && !*end;
}

static TallowView read_view(const char *text, int64_t dtype) {
  long double number = 0;
  TallowView view = {{.dtype = dtype}};
  if (!parse_number(text, &number)) {
    require(read_npy(without_at(text), dtype, &view));
    return view;
  }
  view.tensor.data = must_allocate(1, (size_t)dtypes[dtype].bytes);
  if (!set_element(&view.tensor, 0, number))
    die("%s is not a value of %s", text, dtypes[dtype].name);
  return view;
}

TallowTensor dense_copy(const TallowView *view) {
  TallowTensor copy;
  require(clone_view(view, &copy));
  return copy;
}

// Takes over the view's memory.
static TallowTensor made_dense(TallowView view) {
  if (is_dense(&view))
    return view.tensor;
  TallowTensor copy = dense_copy(&view);
  free(view.tensor.data);
  return copy;
}

TallowTensor read_tensor(const char *text, int64_t dtype) {
  return made_dense(read_view(text, dtype));
}

// Takes over the tensor's memory, and gives its elements the strides that the program needs.
static TallowView laid_out(const Binding *binding, TallowTensor tensor, const char *name) {
  TallowView given = dense_view(&tensor);
  TallowView view = given;
  if (!take_required_strides(binding, &view) || is_dense(&view))
    return given;
  int64_t last = 0;
  for (int dim = 0; dim < tensor.rank; dim++)
    last += (tensor.sizes[dim] - 1) * view.strides[dim];
  view.tensor.data = must_allocate(last + 1, (size_t)dtypes[tensor.dtype].bytes);
  copy_view(&view, &given);
  TallowTensor kept = dense_copy(&view);
  if (memcmp(kept.data, tensor.data, (size_t)count_bytes(&tensor)) != 0)
    die("%s: elements that share memory in the example have different values here", name);
  free(kept.data);
  free(tensor.data);
  return view;
}

TallowView read_input(const Options *options, const Interface *interface, const char *text,
                      int64_t position) {
  const Binding *binding = binding_of(interface, position);
  const TallowPort *parameter = &interface->signature.inputs[position];
  const char *name = without_at(text);
  TallowView view = read_view(text, parameter->dtype);
  if (check_argument(interface, position, &view.tensor))
    die("%s: %s", name, tallow_last_error());
  if (!options->example_layouts && check_layout(binding, parameter, &view, 0))
    die("%s: %s (--example_layouts does the former)", name, tallow_last_error());
  TallowTensor tensor = made_dense(view);
  int64_t at = find_element(&tensor, options->find_nonfinite);
  if (at >= 0)
    printf("input %lld already has %s at %s\n", (long long)position, element_text(&tensor, at).text,
           index_text(&tensor, at).text);
  return laid_out(binding, tensor, name);
}
