// Opens a saved module: checks its manifest, loads its code, and maps its constants.
#include "base/tensor.h"
#include "cpu/features.h"
#include "format/checksum.h"
#include "format/json.h"
#include "gpu/module.h"

#include <stdlib.h>
#include <sys/stat.h>

enum { ATTEMPTS = 8 };

typedef struct {
  const char *folder;
  TallowOpenOptions options;
  json_t *json, *features, *interfaces, *code, *binaries;
  const char *id, *architecture, *weights_checksum;
  const Device *device;
  json_int_t version, weights_bytes;
} Manifest;

static const Device *find_device(const char *name) {
  static const Device *const devices[] = {&cpu_device, &vulkan_device, &cuda_device};
  for (int i = 0; i < COUNT(devices); i++)
    if (strcmp(devices[i]->name, name) == 0)
      return devices[i];
  return NULL;
}

// Damage may have changed the version, so a checksum that is there is checked whatever that says.
static TallowStatus check_format(const char *path, Mapping text, Manifest *m) {
  const char *format = "";
  (void)json_unpack(m->json, "{s:s, s:I}", "format", &format, "format_version", &m->version);
  if (strcmp(format, FORMAT_NAME) != 0 || m->version < 1)
    return report(TALLOW_INVALID_MODULE,
                  "%s is not a Tallow manifest: its format or format_version is wrong", path);
  if (m->version > FORMAT_VERSION)
    return report(TALLOW_INVALID_MODULE,
                  "%s has format version %lld, which is newer than this runtime's %d: "
                  "upgrade Tallow, or compile the module again",
                  m->folder, m->version, FORMAT_VERSION);
  if ((m->version >= CHECKSUMS_VERSION || json_object_get(m->json, "checksum")) && !is_sealed(text))
    return report(TALLOW_INVALID_MODULE,
                  "%s does not match its checksum: it is damaged, or was edited, if only in its "
                  "spacing or line ends. Copy the module again, byte for byte",
                  path);
  return TALLOW_OK;
}

static TallowStatus read_manifest(const char *path, Manifest *m) {
  Mapping text;
  TallowStatus status = map_file(path, &text);
  if (!status)
    status = parse_json(text, path, JSON_ALLOW_NUL, &m->json);
  if (!status)
    status = check_format(path, text, m);
  unmap(text);
  if (status)
    return status;
  json_error_t error;
  const char *target = cpu_device.name;
  if (json_unpack_ex(m->json, &error, 0, "{s:s, s:s, s:o, s:o, s:{s:I, s?s}, s:o, s?s, s?o}", "id",
                     &m->id, "architecture", &m->architecture, "cpu_features", &m->features, "code",
                     &m->code, "weights", "bytes", &m->weights_bytes, "checksum",
                     &m->weights_checksum, "interfaces", &m->interfaces, "target", &target,
                     "binaries", &m->binaries))
    return report(TALLOW_INVALID_MODULE, "%s is damaged: %s", path, error.text);
  if (!starts_with_id(m->id) || m->id[ID_LENGTH] || !json_is_array(m->features) ||
      !json_is_object(m->interfaces))
    return report(TALLOW_INVALID_MODULE, "%s is damaged: its id, cpu_features or interfaces", path);
  if ((m->version >= CHECKSUMS_VERSION) != (m->weights_checksum && *m->weights_checksum))
    return report(TALLOW_INVALID_MODULE, "%s is damaged: its weights' checksum", path);
  m->device = find_device(target);
  if (!m->device || json_is_array(m->binaries) != (m->device != &cpu_device))
    return report(TALLOW_INVALID_MODULE, "%s is damaged: its target or binaries", path);
  return TALLOW_OK;
}

static TallowStatus check_cpu(const Manifest *m) {
  if (strcmp(m->architecture, cpu_architecture()) != 0)
    return report(TALLOW_INVALID_MODULE, "%s was compiled for %s, but this CPU is %s", m->folder,
                  m->architecture, cpu_architecture());
  return require_cpu_features(m->features, m->folder);
}

static TallowStatus check_size(const char *path, long long expected) {
  struct stat about;
  if (stat(path, &about))
    return file_error("find the module's file", path);
  if (about.st_size == expected)
    return TALLOW_OK;
  return report(TALLOW_INVALID_MODULE, "%s %s the manifest: it has %lld bytes, not %lld", path,
                about.st_size < expected ? "is truncated, or does not match" : "does not match",
                (long long)about.st_size, expected);
}

static TallowStatus compare_checksums(const char *name, ShortText found, const char *expected) {
  if (strcmp(found.text, expected) == 0)
    return TALLOW_OK;
  return report(TALLOW_INVALID_MODULE,
                "%s does not match the manifest's checksum: it is damaged, or another module's. "
                "Copy the module again, or compile it again",
                name);
}

TallowStatus verify_weights(const TallowModule *module, const char *name) {
  if (!*module->weights_checksum.text)
    return TALLOW_OK;
  ShortText found;
  TallowStatus status = checksum_large_file(module->weights->files[0], &found);
  return status ? status : compare_checksums(name, found, module->weights_checksum.text);
}

// The system's loader, or a GPU's driver, would crash on damaged code.
static TallowStatus check_code(const Manifest *m, json_t *entry, const char *suffix) {
  json_int_t bytes = 0;
  const char *expected = NULL;
  json_error_t error;
  if (json_unpack_ex(entry, &error, 0, "{s:I, s:s}", "bytes", &bytes, "checksum", &expected))
    return report(TALLOW_INVALID_MODULE, "%s is damaged: %s",
                  path_in(m->folder, MANIFEST_FILE, "").text, error.text);
  Path file = path_in(m->folder, m->id, suffix);
  const char *path = file.text;
  Mapping code = {0};
  TallowStatus status = check_size(path, bytes);
  if (!status)
    status = map_file(path, &code);
  if (!status)
    status = compare_checksums(
        path, m->version >= CHECKSUMS_VERSION ? checksum(code) : early_checksum(code), expected);
  unmap(code);
  return status;
}

// Gives a tensor its data.
static TallowStatus find_stored(const TallowCheckpoint *weights, const char *path, ShortText name,
                                TallowTensor *tensor) {
  const TallowTensor *found = checkpoint_find(weights, name.text);
  TallowTensor expected = stored_form(tensor);
  if (!found || found->dtype != expected.dtype || !same_shape(found, &expected) ||
      (uintptr_t)found->data % TALLOW_ALIGNMENT)
    return report(TALLOW_INVALID_MODULE, "%s does not match the code, which needs '%s' as %s", path,
                  name.text, type_text(&expected).text);
  tensor->data = found->data;
  return TALLOW_OK;
}

static TallowStatus bind_function(TallowModule *module, int64_t position, const char *path) {
  Function *f = &module->functions[position];
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < f->constant_count && !status; i++)
    status =
        find_stored(module->weights, path, stored_name(position, "constant", i), &f->constants[i]);
  for (int64_t i = 0; i < f->code->main.input_count && !status; i++) {
    if (!f->interface.bindings[i].is_state)
      continue;
    TallowTensor value = tensor_for(&f->code->main.inputs[i]);
    status = find_stored(module->weights, path, stored_name(position, "state", i), &value);
    if (!status)
      status = set_state(f, i, &value);
  }
  return status;
}

static TallowStatus map_weights(const Manifest *m, TallowModule *module) {
  Path path = path_in(m->folder, m->id, WEIGHTS_SUFFIX);
  TallowStatus status = check_size(path.text, m->weights_bytes);
  if (!status)
    status = tallow_checkpoint_open(path.text, &module->weights);
  if (status)
    return status;
  const char *id = "";
  (void)json_unpack(module->weights->headers, "[{s:{s:s}}]", "__metadata__", "id", &id);
  if (strcmp(id, m->id) != 0)
    return report(TALLOW_INVALID_MODULE, "%s does not match the manifest: it is another module's",
                  path.text);
  ShortText *unchecked = &module->weights_checksum;
  if (m->weights_checksum)
    (void)snprintf(unchecked->text, sizeof unchecked->text, "%s", m->weights_checksum);
  if (!m->options.skip_weights_checksum) {
    status = verify_weights(module, path.text);
    *unchecked = (ShortText){""};
  }
  for (int64_t i = 0; i < module->library->function_count && !status; i++)
    status = bind_function(module, i, path.text);
  return status;
}

static TallowStatus check_target(const Manifest *m, const TallowModule *module) {
  int64_t binary_count = module->offload ? module->offload->loaded.code.library->code_count : 0;
  if (module->device == m->device && binary_count == (int64_t)json_array_size(m->binaries))
    return TALLOW_OK;
  return report(TALLOW_INVALID_MODULE, "%s is damaged: its target or binaries are not its code's",
                path_in(m->folder, MANIFEST_FILE, "").text);
}

static TallowStatus open_files(const Manifest *m, TallowModule **module) {
  Path code = path_in(m->folder, m->id, CODE_SUFFIX);
  TallowStatus status = check_cpu(m);
  if (!status)
    status = check_code(m, m->code, CODE_SUFFIX);
  for (size_t i = 0; i < json_array_size(m->binaries) && !status; i++)
    status = check_code(m, json_array_get(m->binaries, i),
                        binary_suffix((int64_t)i, m->device->code_suffix).text);
  if (!status)
    status = load_code(code.text, m->interfaces, module);
  if (!status)
    status = check_target(m, *module);
  if (!status)
    status = map_weights(m, *module);
  if (status)
    return status;
  (*module)->interfaces = json_dumps(m->interfaces, JSON_COMPACT);
  return (*module)->interfaces ? TALLOW_OK : out_of_memory();
}

TallowStatus tallow_module_open(const char *folder, TallowModule **module) {
  return tallow_module_open_with(folder, NULL, module);
}

TallowStatus tallow_module_open_with(const char *folder, const TallowOpenOptions *options,
                                     TallowModule **module) {
  *module = NULL;
  Path path = path_in(folder, MANIFEST_FILE, "");
  ShortText tried = {""};
  TallowStatus status = TALLOW_OK;
  // A save may remove the files that the manifest named a moment ago. Then it has a new id.
  for (int attempt = 0; attempt < ATTEMPTS && !*module; attempt++) {
    Manifest manifest = {folder, options ? *options : (TallowOpenOptions){0}};
    TallowStatus unread = read_manifest(path.text, &manifest);
    bool is_new = !unread && strcmp(manifest.id, tried.text) != 0;
    if (is_new) {
      memcpy(tried.text, manifest.id, ID_LENGTH);
      status = open_files(&manifest, module);
    }
    json_decref(manifest.json);
    if (!is_new)
      return unread ? unread : status;
    if (status) {
      tallow_module_free(*module);
      *module = NULL;
    }
  }
  return status;
}
