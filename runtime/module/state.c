// Joins the parameters that name the same state into one variable.
#include "module/state.h"
#include "base/entry_point.h"
#include "base/tensor.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int64_t position_of(const Interfaces *all, const char *name) {
  const json_t *position = json_object_get(all->positions, name);
  return position ? json_integer_value(position) : NONE;
}

static TallowStatus add_variable(Interfaces *all, const char *name, int64_t function,
                                 int64_t parameter, const TallowPort *declared) {
  Binding *binding = &all->functions[function].bindings[parameter];
  if (json_object_set_new_nocheck(all->positions, name, json_integer(all->state_count)))
    return out_of_memory();
  binding->variable = all->state_count++;
  all->variables[binding->variable] =
      (Variable){function, parameter, binding, tensor_for(declared)};
  const char *kept = json_object_iter_key(json_object_iter_at(all->positions, name));
  all->state[binding->variable] =
      (TallowPort){kept, declared->dtype, declared->rank, binding->sizes, .overwrites = NONE};
  return TALLOW_OK;
}

static TallowStatus join_shared(Interfaces *all, int64_t function, int64_t parameter,
                                const TallowPort *declared) {
  Interface *interface = &all->functions[function];
  Binding *binding = &interface->bindings[parameter];
  const char *name = binding->state_name;
  int64_t position = position_of(all, name);
  if (position == NONE)
    return add_variable(all, name, function, parameter, declared);
  for (int64_t i = 0; i < parameter; i++)
    if (interface->bindings[i].variable == position)
      return report(TALLOW_INVALID_MODULE, "the interface of '%s' has the state '%s' twice",
                    interface->signature.name, name);
  const Variable *first = &all->variables[position];
  TallowTensor type = tensor_for(declared);
  binding->variable = position;
  if (type.dtype == first->initial.dtype && same_shape(&type, &first->initial) &&
      memcmp(binding->order, first->binding->order, sizeof binding->order) == 0)
    return TALLOW_OK;
  return report(TALLOW_INVALID_MODULE,
                "the state '%s' must have one type and one order of dimensions, but is %s in '%s' "
                "and %s in '%s'",
                name, type_text(&first->initial).text,
                all->functions[first->function].signature.name, type_text(&type).text,
                interface->signature.name);
}

// State without a name belongs to its function. It goes by its parameter's name if that is free.
static TallowStatus add_private(Interfaces *all, int64_t function, int64_t parameter,
                                const TallowPort *declared) {
  if (*declared->name && position_of(all, declared->name) == NONE)
    return add_variable(all, declared->name, function, parameter, declared);
  Path name;
  int length = snprintf(name.text, sizeof name.text, "%.1024s.%.1024s",
                        all->functions[function].signature.name, declared->name);
  for (int number = 2; position_of(all, name.text) != NONE; number++)
    (void)snprintf(name.text + length, sizeof name.text - (size_t)length, ".%d", number);
  return add_variable(all, name.text, function, parameter, declared);
}

static TallowStatus declare_state(const TallowLibrary *library, Interfaces *all, bool is_shared) {
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < library->function_count; i++) {
    const TallowRoutine *main = &library->functions[i].main;
    for (int64_t j = 0; j < main->input_count && !status; j++) {
      const Binding *binding = &all->functions[i].bindings[j];
      if (!binding->is_state || (binding->state_name != NULL) != is_shared)
        continue;
      status = (is_shared ? join_shared : add_private)(all, i, j, &main->inputs[j]);
      if (!status)
        all->variables[binding->variable].needs_spare |= binding->method == BY_SWAPPING;
    }
  }
  return status;
}

static bool names_state(const TallowPort *port) {
  return strncmp(port->name, TALLOW_STATE_PREFIX, sizeof TALLOW_STATE_PREFIX - 1) == 0;
}

static json_t *describe_parameter(const TallowRoutine *main, const TallowPort *port) {
  if (!names_state(port))
    return json_object();
  const char *name = port->name + sizeof TALLOW_STATE_PREFIX - 1;
  for (int64_t i = 0; i < main->result_count; i++)
    if (strcmp(main->results[i].name, port->name) == 0)
      return json_pack("{s:s,s:I}", "state", name, "update", (json_int_t)i);
  return json_pack("{s:s}", "state", name);
}

// Gives an interface to a function that has none, if the names of its parameters declare state.
static bool describe_named_state(const TallowFunction *code, json_t *json) {
  const TallowRoutine *main = &code->main;
  bool has_state = false;
  for (int64_t i = 0; i < main->input_count; i++)
    has_state |= names_state(&main->inputs[i]);
  if (!has_state || json_object_get(json, code->name))
    return true;
  json_t *inputs = json_array();
  json_t *outputs = json_array();
  bool failed = false;
  for (int64_t i = 0; i < main->input_count; i++)
    if (strcmp(main->inputs[i].name, TALLOW_SEED_NAME) != 0)
      failed |= json_array_append_new(inputs, describe_parameter(main, &main->inputs[i]));
  for (int64_t i = 0; i < main->result_count; i++)
    if (!names_state(&main->results[i]))
      failed |= json_array_append_new(outputs, json_pack("{s:I}", "result", (json_int_t)i));
  json_t *description = json_pack("{s:o,s:o}", "inputs", inputs, "outputs", outputs);
  return !json_object_set_new(json, code->name, description) && !failed;
}

TallowStatus read_interfaces(const TallowLibrary *library, json_t *json, Interfaces *all) {
  int64_t parameters = 0;
  for (int64_t i = 0; i < library->function_count; i++)
    parameters += library->functions[i].main.input_count;
  *all = (Interfaces){.json = json_incref(json),
                      .functions = new_array(library->function_count, sizeof(Interface)),
                      .variables = new_array(parameters, sizeof(Variable)),
                      .state = new_array(parameters, sizeof(TallowPort)),
                      .positions = json_object()};
  bool is_described = true;
  for (int64_t i = 0; i < library->function_count; i++)
    is_described &= describe_named_state(&library->functions[i], json);
  all->text = is_described ? json_dumps(all->json, JSON_COMPACT) : NULL;
  TallowStatus status =
      all->text && all->functions && all->variables && all->state && all->positions
          ? TALLOW_OK
          : out_of_memory();
  for (; all->function_count < library->function_count && !status; all->function_count++) {
    const TallowFunction *code = &library->functions[all->function_count];
    status = read_interface(code, json_object_get(json, code->name),
                            &all->functions[all->function_count]);
  }
  if (!status) // first, so that no other state takes one of these names
    status = declare_state(library, all, true);
  return status ? status : declare_state(library, all, false);
}

void free_interfaces(Interfaces *all) {
  for (int64_t i = 0; i < all->function_count; i++)
    free_interface(&all->functions[i]);
  free(all->functions);
  free(all->variables);
  free(all->state);
  free(all->text);
  json_decref(all->positions);
  json_decref(all->json);
}

// An entry with a misspelt name would leave its function without state.
static TallowStatus check_function_names(const Interfaces *all) {
  const char *name = NULL;
  const json_t *entry = NULL;
  json_object_foreach(all->json, name, entry) {
    int64_t i = 0;
    while (i < all->function_count && strcmp(all->functions[i].signature.name, name) != 0)
      i++;
    if (i == all->function_count)
      return report(TALLOW_INVALID_ARGUMENT,
                    "the interfaces describe '%s', which is no public function", name);
  }
  return TALLOW_OK;
}

TallowStatus parse_interfaces(const TallowLibrary *library, const char *text,
                              const TallowWeight *state, int64_t count, Interfaces *all) {
  json_error_t error;
  json_t *json = json_loads(text ? text : "{}", JSON_ALLOW_NUL, &error);
  TallowStatus status =
      json_is_object(json) ? read_interfaces(library, json, all)
      : json ? report(TALLOW_INVALID_ARGUMENT, "the interfaces are no JSON object, but a list")
             : report(TALLOW_INVALID_ARGUMENT, "the interfaces are no JSON object: line %d: %s",
                      error.line, error.text);
  json_decref(json);
  if (!status)
    status = check_function_names(all);
  for (Variable *v = all->variables; state && v != all->variables + all->state_count && !status;
       v++) {
    TallowPort declared = library->functions[v->function].main.inputs[v->parameter];
    declared.name = v->binding->state_name ? v->binding->state_name : declared.name;
    status = bind_by_name(&declared, 1, state, count, STATE, &v->initial);
  }
  return status;
}

TallowStatus find_variable(const Interfaces *all, const char *name, int64_t *position) {
  *position = name ? position_of(all, name) : NONE;
  if (*position != NONE)
    return TALLOW_OK;
  report(TALLOW_INVALID_ARGUMENT, "the module has no state '%s'; it has%s", name ? name : "",
         all->state_count ? "" : " none");
  for (int64_t i = 0; i < all->state_count; i++)
    report(TALLOW_INVALID_ARGUMENT, "%s%s '%s'", tallow_last_error(), i ? "," : "",
           all->state[i].name);
  return TALLOW_INVALID_ARGUMENT;
}
