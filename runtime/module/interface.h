// How the parameters and results of a function's code correspond to what its caller passes and
// gets.
#ifndef TALLOW_RUNTIME_MODULE_INTERFACE_H
#define TALLOW_RUNTIME_MODULE_INTERFACE_H

#include "tallow/runtime.h"

#include <jansson.h>

enum { NONE = -1 };

// Where an argument must lie in its memory, for a program whose meaning depends on that.
typedef struct {
  enum {
    ANY_LAYOUT,
    DENSE_IN_ORDER, // the binding's
    EXACT_STRIDES,
    WHOLE_STORAGE, // the example was a view, and the parameter is all of the memory that it was a
                   // view of
  } kind;
  int64_t strides[TALLOW_MAX_RANK];
  int64_t offset; // in elements, or NONE for any
} Layout;

// How a call's result becomes the next value of some state.
typedef enum {
  NEVER,       // the function only reads it, or it is no state
  IN_PLACE,    // the code writes over the current value
  BY_SWAPPING, // it writes to a spare buffer, which then changes places with the current one
  BY_COPYING,  // the result has other readers, or another order of dimensions
} UpdateMethod;

// One parameter.
typedef struct {
  int64_t argument; // its position in the signature, or NONE for state and for the seed
  bool is_state;
  const char *state_name; // null if no other function shares the state
  int64_t variable;       // its position in the module's state, or NONE
  UpdateMethod method;
  int64_t update;                 // the result that is written to it after a call, or NONE
  int order[TALLOW_MAX_RANK];     // the parameter's dimension `i` is the argument's `order[i]`
  int64_t sizes[TALLOW_MAX_RANK]; // the argument's
  Layout layout;
} Binding;

// One output: a result, or else an argument that the model returns.
typedef struct {
  int64_t result, argument;
} Source;

typedef struct {
  TallowSignature signature;
  Binding *bindings;
  Source *sources;
  int64_t *readers; // for each result: how many outputs and updates it is
  bool has_state;
} Interface;

// `description` is the function's entry in a manifest's "interfaces". Without one, the signature
// is the code's own. `free_interface` follows a failure too.
TallowStatus read_interface(const TallowFunction *code, json_t *description, Interface *interface);
void free_interface(Interface *interface);

// These take an argument's position in the signature.
const Binding *binding_of(const Interface *interface, int64_t argument);
TallowStatus check_argument(const Interface *interface, int64_t position,
                            const TallowTensor *tensor);

// The result that updates an argument or some state, seen with the parameter's dimensions.
TallowView view_update(const Binding *binding, const TallowTensor *results);

#endif
