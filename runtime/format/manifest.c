// Reads and checks a manifest of any version, and writes one of the latest.
#include "format/manifest.h"
#include "format/checksum.h"
#include "format/json.h"

#include <stdlib.h>
#include <sys/stat.h>

//===- Reading --------------------------------------------------------------------------------===//

TallowStatus damaged_manifest(const Manifest *m, const char *fault) {
  return report(TALLOW_INVALID_MODULE, "%s is damaged: %s",
                path_in(m->folder, MANIFEST_FILE, "").text, fault);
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

// The first build's members are the manifest's own. One that is malformed has no features.
BuildEntry build_entry(const Manifest *m, int64_t position) {
  json_t *json = position ? json_array_get(m->other_builds, (size_t)position - 1) : m->json;
  BuildEntry entry;
  return json_unpack(json, "{s:s, s:o, s:o}", "architecture", &entry.architecture, "cpu_features",
                     &entry.features, "code", &entry.code)
             ? (BuildEntry){0}
             : entry;
}

TallowStatus read_manifest(const char *folder, Manifest *m) {
  *m = (Manifest){folder, .target = "cpu"};
  Path path = path_in(folder, MANIFEST_FILE, "");
  Mapping text;
  TallowStatus status = map_file(path.text, &text);
  if (!status)
    status = parse_json(text, path.text, JSON_ALLOW_NUL, &m->json);
  if (!status)
    status = check_format(path.text, text, m);
  unmap(text);
  if (status)
    return status;
  json_error_t error;
  if (json_unpack_ex(m->json, &error, 0, "{s:s, s:{s:I, s?s, s?o}, s:o, s?s, s?o, s?o}", "id",
                     &m->id, "weights", "bytes", &m->weights_bytes, "checksum",
                     &m->weights_checksum, "omitted", &m->omitted, "interfaces", &m->interfaces,
                     "target", &m->target, "binaries", &m->binaries, "other_builds",
                     &m->other_builds))
    return damaged_manifest(m, error.text);
  if (!starts_with_id(m->id) || m->id[ID_LENGTH] || !json_is_object(m->interfaces))
    return damaged_manifest(m, "its id or interfaces");
  for (int64_t i = 0; i < count_builds(m); i++)
    if (!json_is_array(build_entry(m, i).features))
      return damaged_manifest(m, "its architecture, cpu_features or code");
  if ((m->version >= CHECKSUMS_VERSION) != (m->weights_checksum && *m->weights_checksum))
    return damaged_manifest(m, "its weights' checksum");
  return TALLOW_OK;
}

TallowStatus check_size(const char *path, long long expected) {
  struct stat about;
  if (stat(path, &about))
    return file_error("find the module's file", path);
  if (about.st_size == expected)
    return TALLOW_OK;
  return report(TALLOW_INVALID_MODULE, "%s %s the manifest: it has %lld bytes, not %lld", path,
                about.st_size < expected ? "is truncated, or does not match" : "does not match",
                (long long)about.st_size, expected);
}

TallowStatus compare_checksums(const char *name, ShortText found, const char *expected) {
  if (strcmp(found.text, expected) == 0)
    return TALLOW_OK;
  return report(TALLOW_INVALID_MODULE,
                "%s does not match the manifest's checksum: it is damaged, or another module's. "
                "Copy the module again, or compile it again",
                name);
}

TallowStatus check_code(const Manifest *m, json_t *entry, const char *suffix) {
  json_int_t bytes = 0;
  const char *expected = NULL;
  json_error_t error;
  if (json_unpack_ex(entry, &error, 0, "{s:I, s:s}", "bytes", &bytes, "checksum", &expected))
    return damaged_manifest(m, error.text);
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

//===- Writing --------------------------------------------------------------------------------===//

static json_t *describe_file(Mapping file) {
  return json_pack("{s:I, s:s}", "bytes", (json_int_t)file.bytes, "checksum", checksum(file).text);
}

static json_t *describe_build(const Build *build) {
  return json_pack("{s:s, s:O, s:o}", "architecture", build->architecture, "cpu_features",
                   build->features, "code", describe_file(build->file));
}

// Null if memory runs out.
static char *manifest_text(const Folder *folder, const Contents *c) {
  json_t *json = json_pack("{s:s, s:i, s:s}", "format", FORMAT_NAME, "format_version",
                           FORMAT_VERSION, "id", folder->id.text);
  int failed = json_object_update_new(json, describe_build(c->builds));
  failed |= json_object_update_new(json, json_pack("{s:[], s:O, s:O}", "other_builds", "weights",
                                                   c->weights, "interfaces", c->interfaces));
  for (int64_t i = 1; i < c->build_count; i++)
    failed |=
        json_array_append_new(json_object_get(json, "other_builds"), describe_build(&c->builds[i]));
  if (c->gpu_target)
    failed |=
        json_object_update_new(json, json_pack("{s:s, s:[]}", "target", c->gpu_target, "binaries"));
  for (int64_t i = 0; i < c->binary_count; i++)
    failed |=
        json_array_append_new(json_object_get(json, "binaries"), describe_file(c->binaries[i]));
  failed |= json_object_set_new(json, "checksum", json_string(BLANK_CHECKSUM));
  char *text = failed ? NULL : json_dumps(json, JSON_INDENT(1));
  json_decref(json);
  if (text)
    seal_manifest((Mapping){text, (int64_t)strlen(text)});
  return text;
}

TallowStatus commit_module(const Folder *folder, const Contents *contents) {
  char *text = manifest_text(folder, contents);
  TallowStatus status = text ? TALLOW_OK : out_of_memory();
  for (int64_t i = 0; i < contents->build_count && !status; i++)
    status = write_file(folder, build_suffix(i).text, contents->builds[i].file);
  for (int64_t i = 0; i < contents->binary_count && !status; i++)
    status =
        write_file(folder, numbered_suffix(i, contents->binary_suffix).text, contents->binaries[i]);
  if (!status)
    status = commit_manifest(folder, text);
  free(text);
  return status;
}
