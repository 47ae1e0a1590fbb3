// Opens a saved module: checks its files, loads its best build, and maps its constants.
#include "cpu/features.h"
#include "format/checksum.h"
#include "format/weights.h"
#include "module/context.h"

#include <strings.h>

enum { ATTEMPTS = 8 };

//===- Code -----------------------------------------------------------------------------------===//

static TallowStatus check_cpu(const Manifest *m, int64_t build) {
  BuildEntry entry = build_entry(m, build);
  if (strcmp(entry.architecture, cpu_architecture()) != 0)
    return report(TALLOW_INVALID_MODULE, "%s was compiled for %s, but this CPU is %s", m->folder,
                  entry.architecture, cpu_architecture());
  return require_cpu_features(entry.features, m->folder);
}

// Builds that run here rank by how many features they use. Of the others, the first for this
// architecture has the most helpful error.
static int64_t rank_build(const Manifest *m, int64_t build) {
  BuildEntry entry = build_entry(m, build);
  return check_cpu(m, build) ? strcmp(entry.architecture, cpu_architecture()) == 0
                             : 2 + (int64_t)json_array_size(entry.features);
}

static TallowStatus load_best_build(const Manifest *m, const char *cpu, TallowModule *module) {
  int64_t best = NONE;
  for (int64_t i = 0; i < module->build_count; i++)
    if (cpu ? strcasecmp(cpu, module->builds[i].name) == 0
            : best == NONE || rank_build(m, i) > rank_build(m, best))
      best = i;
  if (best == NONE)
    return report(TALLOW_INVALID_ARGUMENT, "%s has no build for the CPU '%s'; it has %s", m->folder,
                  cpu, module->build_names);
  TallowStatus status = check_cpu(m, best);
  return status ? status
                : load_build(module, best, path_in(m->folder, m->id, build_suffix(best).text).text,
                             path_in(m->folder, m->id, CODE_SUFFIX).text);
}

static TallowStatus check_binaries(const Manifest *m) {
  const GpuDriver *driver =
      strcmp(m->target, vulkan_driver.name) == 0 ? &vulkan_driver : &cuda_driver;
  if (strcmp(m->target, json_is_array(m->binaries) ? driver->name : "cpu") != 0)
    return damaged_manifest(m, "its target or binaries");
  TallowStatus status = TALLOW_OK;
  for (size_t i = 0; i < json_array_size(m->binaries) && !status; i++)
    status = check_code(m, json_array_get(m->binaries, i),
                        numbered_suffix((int64_t)i, driver->code_suffix).text);
  return status;
}

static TallowStatus open_code(const Manifest *m, const char *cpu, TallowModule *module) {
  TallowStatus status = check_binaries(m);
  for (int64_t i = 0; i < count_builds(m) && !status; i++) {
    status = check_code(m, build_entry(m, i).code, build_suffix(i).text);
    if (!status)
      status = add_build_to(module, path_in(m->folder, m->id, build_suffix(i).text).text);
  }
  if (!status)
    status = load_best_build(m, cpu, module);
  if (status)
    return status;
  int64_t binary_count = module->gpu ? module->gpu->loaded.code.library->code_count : 0;
  if (strcmp(tallow_module_target(module), m->target) != 0 ||
      binary_count != (int64_t)json_array_size(m->binaries))
    return damaged_manifest(m, "its target or binaries are not its code's");
  return read_interfaces(module->library, m->interfaces, &module->interfaces);
}

//===- Weights --------------------------------------------------------------------------------===//

TallowStatus verify_weights(const TallowModule *module, const char *name) {
  if (!*module->weights_checksum.text)
    return TALLOW_OK;
  ShortText found;
  TallowStatus status = checksum_large_file(module->weights->files[0], &found);
  return status ? status : compare_checksums(name, found, module->weights_checksum.text);
}

static TallowStatus map_weights(const Manifest *m, bool is_verified, TallowModule *module) {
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
  if (is_verified) {
    status = verify_weights(module, path.text);
    *unchecked = (ShortText){""};
  }
  return status;
}

static TallowStatus find_tensors(const Manifest *m, TallowModule *module) {
  TallowStatus status = TALLOW_OK;
  for (int64_t i = 0; i < module->table_count; i++)
    for (int64_t j = 0; j < module->tables[i].count && !status; j++)
      status = find_stored(m, module->weights, stored_name(i, "constant", j), false,
                           &module->tables[i].stored[j]);
  for (int64_t i = 0; i < module->interfaces.state_count && !status; i++) {
    Variable *v = &module->interfaces.variables[i];
    status = find_stored(m, module->weights, stored_name(v->function, "state", v->parameter), true,
                         &v->initial);
  }
  return status;
}

//===- The whole ------------------------------------------------------------------------------===//

static TallowStatus open_files(const Manifest *m, const TallowOpenOptions *options,
                               TallowModule **module) {
  TallowStatus status = new_module(count_builds(m), module);
  if (!status)
    status = open_code(m, options->cpu, *module);
  if (!status)
    status = map_weights(m, !options->skip_weights_checksum, *module);
  if (!status)
    status = find_tensors(m, *module);
  return finish_module(module, status);
}

TallowStatus tallow_module_open(const char *folder, TallowModule **module) {
  return tallow_module_open_with(folder, NULL, module);
}

TallowStatus tallow_module_open_sized(const char *folder, const TallowOpenOptions *options,
                                      TallowModule **module, size_t options_bytes) {
  *module = NULL;
  TallowOpenOptions own;
  TallowStatus status = copy_options(&own, sizeof own, options, options_bytes);
  if (status)
    return status;
  ShortText tried = {""};
  // A save may remove the files that the manifest named a moment ago. Then it has a new id.
  for (int attempt = 0; attempt < ATTEMPTS && !*module; attempt++) {
    Manifest manifest;
    TallowStatus unread = read_manifest(folder, &manifest);
    bool is_new = !unread && strcmp(manifest.id, tried.text) != 0;
    if (is_new) {
      memcpy(tried.text, manifest.id, ID_LENGTH);
      status = open_files(&manifest, &own, module);
    }
    json_decref(manifest.json);
    if (!is_new)
      return unread ? unread : status;
  }
  return status;
}
