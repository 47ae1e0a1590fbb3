// The interfaces of all of a module's functions, and the named state that they declare.
#ifndef TALLOW_RUNTIME_MODULE_STATE_H
#define TALLOW_RUNTIME_MODULE_STATE_H

#include "module/interface.h"

// One tensor that each context holds.
typedef struct {
  int64_t function, parameter; // the first that takes it
  const Binding *binding;      // of that parameter
  TallowTensor initial;        // with the parameter's dimensions; without data, it is all zeros
  bool needs_spare;            // some function updates it BY_SWAPPING
} Variable;

typedef struct {
  json_t *json; // which the names point into
  char *text;
  int64_t function_count;
  Interface *functions;
  int64_t state_count;
  Variable *variables;
  TallowPort *state; // their names, and their types as the model has them
  json_t *positions; // of the variables, by name
} Interfaces;

// `json` is a manifest's "interfaces". `free_interfaces` follows a failure too.
TallowStatus read_interfaces(const TallowLibrary *library, json_t *json, Interfaces *all);
// The same for the text of an option, which may be null. It points each variable's first value at
// the tensor of its name, unless `state` is null.
TallowStatus parse_interfaces(const TallowLibrary *library, const char *text,
                              const TallowWeight *state, int64_t count, Interfaces *all);
void free_interfaces(Interfaces *all);

TallowStatus find_variable(const Interfaces *all, const char *name, int64_t *position);

#endif
