// Writes a module's code, constants, state and manifest.
#include "base/tensor.h"
#include "cpu/features.h"
#include "format/checksum.h"
#include "format/folder.h"
#include "gpu/module.h"

#include <stdlib.h>

// A tensor of the weights file. A constant that has yet to be computed has no data.
typedef struct {
  TallowTensor tensor;
  int64_t offset;
} Entry;

typedef struct {
  TallowModule *module;
  TallowSaveOptions options;
  bool must_prepare;
  const TallowWeight *weights;
  int64_t weight_count;

  Mapping code;
  const char *architecture;
  json_t *cpu_features;

  json_t *interfaces;
  Folder folder;
  Header header;
  Entry *entries; // each function's constants, and then each one's state
  int64_t entry_count;
  Mapping file;
  ShortText file_checksum;
  char *data;             // in the file, after the header
  const Entry *constants; // of the function that is being prepared
  int64_t bytes_written;
  bool is_stopped;
} Saver;

//===- The weights file -----------------------------------------------------------------------===//

static TallowStatus add_entry(Saver *s, ShortText name, const TallowTensor *tensor) {
  Entry *entry = &s->entries[s->entry_count++];
  entry->tensor = *tensor;
  return header_add(&s->header, name.text, tensor, &entry->offset);
}

static TallowStatus add_state(Saver *s, int64_t position) {
  const Function *f = &s->module->functions[position];
  Interface interface;
  TallowStatus status =
      read_interface(f->code, json_object_get(s->interfaces, f->code->name), &interface);
  for (int64_t i = 0; i < f->code->main.input_count && !status; i++) {
    if (!interface.bindings[i].is_state)
      continue;
    TallowTensor value = f->state[i].tensor;
    if (s->options.interfaces)
      status = bind_weights(&f->code->main.inputs[i], 1, s->options.state, s->options.state_count,
                            &value);
    if (!status)
      status = add_entry(s, stored_name(position, "state", i), &value);
  }
  free_interface(&interface);
  return status;
}

static TallowStatus lay_out(Saver *s) {
  const TallowLibrary *library = s->module->library;
  int64_t most = 0;
  for (int64_t i = 0; i < library->function_count; i++)
    most += s->module->functions[i].constant_count + library->functions[i].main.input_count;
  s->entries = new_array(most, sizeof(Entry));
  s->header.json = json_pack("{s:{s:s}}", "__metadata__", "id", s->folder.id.text);
  TallowStatus status = s->entries && s->header.json ? TALLOW_OK : out_of_memory();
  for (int64_t i = 0; i < library->function_count; i++)
    for (int64_t j = 0; j < s->module->functions[i].constant_count && !status; j++)
      status = add_entry(s, stored_name(i, "constant", j), &s->module->functions[i].constants[j]);
  for (int64_t i = 0; i < library->function_count && !status; i++)
    status = add_state(s, i);
  return status;
}

static void report_progress(Saver *s, int64_t bytes_written) {
  if (s->is_stopped || !s->options.progress)
    return;
  s->options.progress(s->options.user, bytes_written, s->header.data_bytes);
  s->is_stopped = s->options.stop && *s->options.stop;
}

// Gives an entry's place in the file, or null if the save is to stop. What earlier entries read and
// wrote leaves memory first.
static void *begin_entry(Saver *s, const Entry *entry) {
  release_pages(s->file);
  tallow_checkpoint_release_pages(s->options.checkpoint);
  if (s->bytes_written < s->header.data_bytes)
    report_progress(s, s->bytes_written);
  s->bytes_written += count_bytes(&entry->tensor);
  return s->is_stopped ? NULL : s->data + entry->offset;
}

static void *place_constant(void *user, int64_t position, const TallowTensor *constant) {
  (void)constant;
  Saver *s = user;
  return begin_entry(s, &s->constants[position]);
}

static TallowStatus prepare_into_file(Saver *s) {
  TallowCallOptions options = {s->options.threads, place_constant, s};
  TallowStatus status = TALLOW_OK;
  s->constants = s->entries;
  for (int64_t i = 0; i < s->module->library->function_count && !status; i++) {
    Function *f = &s->module->functions[i];
    status = prepare_function(s->module, f, s->weights, s->weight_count, &options);
    for (int64_t j = 0; j < f->constant_count; j++)
      f->constants[j].data = NULL; // it is the file's, not the module's to free
    s->constants += f->constant_count;
  }
  return status;
}

static TallowStatus write_weights(Saver *s, int64_t *bytes) {
  int64_t header_bytes = 0;
  char *header = header_encode(&s->header, &header_bytes);
  *bytes = header_bytes + s->header.data_bytes;
  TallowStatus status =
      header ? create_file(&s->folder, WEIGHTS_SUFFIX, *bytes, &s->file) : out_of_memory();
  if (!status)
    s->data = mempcpy(s->file.data, header, (size_t)header_bytes);
  free(header);
  if (!status && s->must_prepare)
    status = prepare_into_file(s);
  for (const Entry *entry = s->entries; entry != s->entries + s->entry_count && !status; entry++) {
    void *place = entry->tensor.data ? begin_entry(s, entry) : NULL;
    if (place)
      memcpy(place, entry->tensor.data, (size_t)count_bytes(&entry->tensor));
  }
  if (!status && !s->is_stopped)
    status = checksum_large_file(s->file, &s->file_checksum);
  if (!status && !s->is_stopped)
    status = finish_file(&s->folder, &s->file);
  if (!status)
    report_progress(s, s->header.data_bytes);
  return s->is_stopped ? report(TALLOW_STOPPED, "the save was stopped") : status;
}

//===- The whole ------------------------------------------------------------------------------===//

static TallowStatus choose_code(Saver *s) {
  const TallowForeignCode *foreign = s->options.foreign_code;
  if (!foreign) {
    s->code = s->module->code;
    s->architecture = cpu_architecture();
    s->cpu_features = json_incref(s->module->cpu_features);
    return TALLOW_OK;
  }
  s->architecture = foreign->architecture;
  s->cpu_features = split_at_commas(foreign->cpu_features);
  return s->cpu_features ? map_file(foreign->path, &s->code) : out_of_memory();
}

// Writes a GPU's binaries, and adds them to the manifest.
static TallowStatus write_binaries(Saver *s, json_t *manifest) {
  GpuCode code = s->module->offload->loaded.code;
  json_t *binaries = json_array();
  if (json_object_update_new(manifest, json_pack("{s:s, s:o}", "target", s->module->device->name,
                                                 "binaries", binaries)))
    return out_of_memory();
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < code.library->code_count && !status; i++) {
    Binary binary = code.binaries[i];
    json_t *entry = json_pack("{s:I, s:s}", "bytes", (json_int_t)binary.bytes, "checksum",
                              checksum(binary).text);
    status =
        json_array_append_new(binaries, entry)
            ? out_of_memory()
            : write_file(&s->folder, binary_suffix(i, s->module->device->code_suffix).text, binary);
  }
  return status;
}

static TallowStatus write_manifest(Saver *s, int64_t weights_bytes) {
  Mapping code = s->code;
  json_t *manifest = json_pack("{s:s, s:i, s:s, s:s, s:O, s:{s:I, s:s}, s:{s:I, s:s}, s:O}",
                               "format", FORMAT_NAME, "format_version", FORMAT_VERSION, "id",
                               s->folder.id.text, "architecture", s->architecture, "cpu_features",
                               s->cpu_features, "code", "bytes", (json_int_t)code.bytes, "checksum",
                               checksum(code).text, "weights", "bytes", (json_int_t)weights_bytes,
                               "checksum", s->file_checksum.text, "interfaces", s->interfaces);
  TallowStatus status = s->module->offload ? write_binaries(s, manifest) : TALLOW_OK;
  char *text = json_object_set_new(manifest, "checksum", json_string(BLANK_CHECKSUM))
                   ? NULL
                   : json_dumps(manifest, JSON_INDENT(1));
  if (text)
    seal_manifest((Mapping){text, (int64_t)strlen(text)});
  if (!status)
    status = text ? commit_manifest(&s->folder, text) : out_of_memory();
  free(text);
  json_decref(manifest);
  return status;
}

static void for_each_lock(TallowModule *module, void (*action)(Lock *)) {
  for (int64_t i = 0; i < module->library->function_count; i++)
    action(&module->functions[i].state_lock);
}

static TallowStatus save(Saver *s, const char *folder, const TallowSaveOptions *options) {
  s->options = options ? *options : (TallowSaveOptions){0};
  const char *text = s->options.interfaces;
  json_error_t error;
  s->interfaces =
      json_loads(text ? text : tallow_module_interfaces(s->module), JSON_ALLOW_NUL, &error);
  TallowStatus status =
      json_is_object(s->interfaces)
          ? choose_code(s)
          : report(TALLOW_INVALID_ARGUMENT, "the interfaces are no JSON object. %s", error.text);
  if (!status) // or damaged weights would get a new checksum
    status = verify_weights(s->module, "the file of the loaded module's weights");
  if (!status)
    status = begin_save(folder, &s->folder);
  int64_t weights_bytes = 0;
  for_each_lock(s->module, acquire_lock);
  if (!status)
    status = fetch_state(s->module);
  if (!status)
    status = lay_out(s);
  if (!status)
    status = write_weights(s, &weights_bytes);
  for_each_lock(s->module, release_lock);
  if (!status)
    status = write_file(&s->folder, CODE_SUFFIX, s->code);
  if (!status)
    status = write_manifest(s, weights_bytes);
  unmap(s->file);
  if (s->options.foreign_code)
    unmap(s->code);
  json_decref(s->cpu_features);
  end_save(&s->folder);
  free(s->entries);
  json_decref(s->header.json);
  json_decref(s->interfaces);
  return status;
}

TallowStatus tallow_module_save(TallowModule *module, const char *folder,
                                const TallowSaveOptions *options) {
  return save(&(Saver){module}, folder, options);
}

TallowStatus tallow_save_code(const char *path, const TallowWeight *weights, int64_t weight_count,
                              const char *folder, const TallowSaveOptions *options) {
  Saver s = {.must_prepare = true, .weights = weights, .weight_count = weight_count};
  TallowStatus status = load_code(path, NULL, &s.module);
  if (!status)
    status = save(&s, folder, options);
  tallow_module_free(s.module);
  return status;
}
