// Saves a module's builds and constants, with the state of one context.
#include "format/weights.h"
#include "module/context.h"

#include <stdlib.h>

typedef struct {
  TallowModule *module;
  TallowContext *context; // null if the constants have yet to be computed from these:
  const TallowWeight *weights;
  int64_t weight_count;
  TallowSaveOptions options;

  Interfaces given; // by the options
  const Interfaces *interfaces;
  Build *read, *builds; // those that the options name, and all that are saved
  int64_t read_count, build_count;
  Folder folder;
  WeightsWriter writer;
  int64_t first_constant; // of the table that is being prepared, among the writer's tensors
} Saver;

//===- Builds ---------------------------------------------------------------------------------===//

// One for the same kind of CPU as an earlier one is dropped. The one that needs least comes first.
static void add_build(Saver *s, Build build) {
  for (int64_t i = 0; i < s->build_count; i++)
    if (json_equal(s->builds[i].features, build.features))
      return;
  int64_t at = s->build_count++;
  for (; at && json_array_size(s->builds[at - 1].features) > json_array_size(build.features); at--)
    s->builds[at] = s->builds[at - 1];
  s->builds[at] = build;
}

static TallowStatus add_builds_at(Saver *s, const char *path) {
  for (int64_t i = 0; !path && i < s->module->build_count; i++)
    add_build(s, s->module->builds[i]);
  if (!path)
    return TALLOW_OK;
  Build *build = &s->read[s->read_count++];
  TallowStatus status = read_build(path, build);
  if (status)
    return status;
  if (strcmp(build->fingerprint, s->module->running->fingerprint) != 0)
    return report(TALLOW_INVALID_ARGUMENT,
                  "the build for %s cannot share the module's weights, since its functions or its "
                  "constants differ: compile both from the same program, or save for one CPU",
                  build->name);
  add_build(s, *build);
  return TALLOW_OK;
}

static TallowStatus choose_builds(Saver *s) {
  const TallowSaveOptions *options = &s->options;
  if (options->build_count < 0 || (options->build_count && !options->builds))
    return report(TALLOW_INVALID_ARGUMENT, "`builds` must have `build_count` paths");
  s->read = new_array(options->build_count + 1, sizeof(Build));
  s->builds = new_array(options->build_count + 1 + s->module->build_count, sizeof(Build));
  TallowStatus status = s->read && s->builds ? TALLOW_OK : out_of_memory();
  if (!status && (options->foreign_code || !options->build_count))
    status = add_builds_at(s, options->foreign_code ? options->foreign_code->path : NULL);
  for (int64_t i = 0; i < options->build_count && !status; i++)
    status = add_builds_at(s, options->builds[i]);
  return status;
}

//===- Constants and state --------------------------------------------------------------------===//

static TallowStatus choose_interfaces(Saver *s) {
  const TallowSaveOptions *options = &s->options;
  s->interfaces = s->context && !options->interfaces ? &s->module->interfaces : &s->given;
  if (s->interfaces != &s->given)
    return TALLOW_OK;
  return parse_interfaces(s->module->library, options->interfaces, options->state,
                          options->state_count, &s->given);
}

static void *place_constant(void *user, int64_t position, const TallowTensor *constant) {
  (void)constant;
  Saver *s = user;
  return place_tensor(&s->writer, s->first_constant + position);
}

static TallowStatus prepare_into_file(Saver *s) {
  TallowCallOptions options = {s->options.threads, place_constant, s};
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < s->module->table_count && !status; i++) {
    status = prepare_table(s->module, &s->module->tables[i], s->weights, s->weight_count, &options);
    s->first_constant += s->module->tables[i].count;
  }
  return status;
}

// Without a context, the state is the interfaces' own.
static TallowStatus write_weights(Saver *s, const TallowContext *context, json_t **description) {
  const TallowModule *module = s->module;
  WeightsWriter *w = &s->writer;
  int64_t count = s->interfaces->state_count;
  for (int64_t i = 0; i < module->table_count; i++)
    count += module->tables[i].count;
  TallowStatus status = begin_weights(w, count);
  if (status)
    return status;
  for (int64_t i = 0; i < module->table_count; i++)
    for (int64_t j = 0; j < module->tables[i].count; j++)
      add_tensor(w, stored_name(i, "constant", j), false, &module->tables[i].stored[j]);
  for (int64_t i = 0; i < s->interfaces->state_count; i++) {
    const Variable *variable = &s->interfaces->variables[i];
    TallowTensor value = context ? current_value(context, i) : variable->initial;
    add_tensor(w, stored_name(variable->function, "state", variable->parameter), true, &value);
  }
  status = lay_out_weights(w);
  if (!status && !s->context)
    status = prepare_into_file(s);
  if (!status)
    status = finish_weights(w, description);
  return w->is_stopped ? report(TALLOW_STOPPED, "the save was stopped") : status;
}

// A clone's state is on the host, wherever its original's is.
static TallowStatus write_weights_and_state(Saver *s, json_t **description) {
  if (s->interfaces == &s->given)
    return write_weights(s, NULL, description);
  TallowContext *context = s->context;
  TallowStatus status = s->module->gpu ? tallow_context_clone(s->context, &context) : TALLOW_OK;
  if (status)
    return status;
  acquire_lock(&context->lock);
  status = write_weights(s, context, description);
  release_lock(&context->lock);
  if (context != s->context)
    tallow_context_free(context);
  return status;
}

//===- The whole ------------------------------------------------------------------------------===//

static TallowStatus commit(const Saver *s, json_t *weights) {
  Contents contents = {s->builds, s->build_count, .weights = weights, s->interfaces->json};
  if (s->module->gpu) {
    const LoadedCode *loaded = &s->module->gpu->loaded;
    contents.gpu_target = loaded->driver->name;
    contents.binary_suffix = loaded->driver->code_suffix;
    contents.binaries = loaded->code.binaries;
    contents.binary_count = loaded->code.library->code_count;
  }
  return commit_module(&s->folder, &contents);
}

static TallowStatus save(Saver *s, const char *folder, const TallowSaveOptions *options,
                         size_t options_bytes) {
  s->writer = (WeightsWriter){&s->folder, &s->options};
  json_t *weights = NULL;
  TallowStatus status = copy_options(&s->options, sizeof s->options, options, options_bytes);
  if (!status)
    status = choose_interfaces(s);
  if (!status)
    status = choose_builds(s);
  if (!status) // or damaged weights would get a new checksum
    status = verify_weights(s->module, "the file of the loaded module's weights");
  if (!status)
    status = begin_save(folder, &s->folder);
  if (!status)
    status = write_weights_and_state(s, &weights);
  if (!status)
    status = commit(s, weights);
  json_decref(weights);
  free_writer(&s->writer);
  end_save(&s->folder);
  for (int64_t i = 0; i < s->read_count; i++)
    free_build(&s->read[i]);
  free(s->read);
  free(s->builds);
  free_interfaces(&s->given);
  return status;
}

TallowStatus tallow_context_save_sized(TallowContext *context, const char *folder,
                                       const TallowSaveOptions *options, size_t options_bytes) {
  return save(&(Saver){context->module, context}, folder, options, options_bytes);
}

TallowStatus tallow_save_code_sized(const char *path, const TallowWeight *weights,
                                    int64_t weight_count, const char *folder,
                                    const TallowSaveOptions *options, size_t options_bytes) {
  Saver s = {.weights = weights, .weight_count = weight_count};
  TallowStatus status = load_code(path, &s.module);
  if (!status)
    status = save(&s, folder, options, options_bytes);
  tallow_module_free(s.module);
  return status;
}
