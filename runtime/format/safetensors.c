// Maps safetensors files and their shards, and builds the header of a new one.
#include "format/safetensors.h"
#include "base/tensor.h"
#include "format/json.h"

#include <dirent.h>
#include <endian.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>

enum { LENGTH_BYTES = 8 };
static const char METADATA[] = "__metadata__";

//===- One file -------------------------------------------------------------------------------===//

static int64_t find_dtype(const char *name) {
  for (int i = 0; i < DTYPE_COUNT; i++)
    if (dtypes[i].safetensors && strcmp(dtypes[i].safetensors, name) == 0)
      return i;
  return NO_DTYPE;
}

static TallowStatus read_entry(json_t *entry, Mapping data, const char *path,
                               TallowWeight *weight) {
  const char *dtype = NULL;
  json_t *shape = NULL;
  json_int_t begin = 0;
  json_int_t end = 0;
  if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &shape, "data_offsets",
                  &begin, &end) ||
      !json_is_array(shape) || begin < 0 || end < begin)
    return report(TALLOW_INVALID_MODULE, "%s is damaged: the entry of '%s' is malformed", path,
                  weight->name);
  if (end > data.bytes)
    return report(TALLOW_INVALID_MODULE,
                  "%s is truncated: it has %lld bytes of data, but '%s' ends at %lld", path,
                  (long long)data.bytes, weight->name, end);
  TallowTensor *tensor = &weight->tensor;
  *tensor = (TallowTensor){data.data + begin, find_dtype(dtype), (int64_t)json_array_size(shape)};
  if (tensor->dtype == NO_DTYPE || tensor->rank > TALLOW_MAX_RANK) {
    *tensor = (TallowTensor){.dtype = NO_DTYPE};
    return TALLOW_OK;
  }
  for (int dim = 0; dim < tensor->rank; dim++) {
    json_t *size = json_array_get(shape, (size_t)dim);
    tensor->sizes[dim] = json_is_integer(size) ? json_integer_value(size) : -1;
  }
  if (count_bytes(tensor) != end - begin)
    return report(TALLOW_INVALID_MODULE, "%s is damaged: '%s' has %lld bytes, but is %s", path,
                  weight->name, end - begin, type_text(tensor).text);
  return TALLOW_OK;
}

static TallowStatus read_header(Mapping file, const char *path, json_t **header, Mapping *data) {
  uint64_t length = 0;
  if (file.bytes < LENGTH_BYTES)
    return report(TALLOW_INVALID_MODULE, "%s is truncated: it has no header", path);
  memcpy(&length, file.data, LENGTH_BYTES);
  length = le64toh(length);
  if (length > MAX_JSON_BYTES)
    return report(TALLOW_INVALID_MODULE,
                  "%s is not a safetensors file, or its header is above the limit of %d bytes",
                  path, MAX_JSON_BYTES);
  int64_t start = LENGTH_BYTES + (int64_t)length;
  if (start > file.bytes)
    return report(TALLOW_INVALID_MODULE, "%s is truncated: it ends within its header", path);
  *data = (Mapping){file.data + start, file.bytes - start};
  Path what;
  (void)snprintf(what.text, sizeof what.text, "the header of %s", path);
  Mapping text = {file.data + LENGTH_BYTES, (int64_t)length};
  TallowStatus status = parse_json(text, what.text, JSON_REJECT_DUPLICATES, header);
  if (status || json_is_object(*header))
    return status;
  json_decref(*header);
  return report(TALLOW_INVALID_MODULE, "%s is damaged: it is no object", what.text);
}

static TallowStatus add_file(TallowCheckpoint *c, const char *path) {
  Mapping *files = realloc(c->files, ((size_t)c->file_count + 1) * sizeof *files);
  if (!files)
    return out_of_memory();
  c->files = files;
  Mapping *file = &files[c->file_count++];
  json_t *header = NULL;
  Mapping data = {0};
  TallowStatus status = map_file(path, file);
  if (!status)
    status = read_header(*file, path, &header, &data);
  if (status)
    return status;
  madvise(file->data, (size_t)file->bytes, MADV_HUGEPAGE); // weights stream faster from large pages
  if (json_array_append_new(c->headers, header))
    return out_of_memory();
  size_t room = (size_t)c->weight_count + json_object_size(header) + 1;
  TallowWeight *weights = realloc(c->weights, room * sizeof *weights);
  if (!weights)
    return out_of_memory();
  c->weights = weights;
  const char *name = NULL;
  json_t *entry = NULL;
  json_object_foreach(header, name, entry) {
    if (status || strcmp(name, METADATA) == 0)
      continue;
    weights[c->weight_count].name = name;
    status = read_entry(entry, data, path, &weights[c->weight_count++]);
  }
  return status;
}

//===- Shards ---------------------------------------------------------------------------------===//

// An index from elsewhere must not be able to pack this machine's other files into a module.
static bool stays_in_folder(const char *file) {
  return file[0] != '/' && strncmp(file, "../", 3) != 0 && !strstr(file, "/../");
}

static TallowStatus add_indexed_files(TallowCheckpoint *c, const char *path) {
  json_t *index = NULL;
  Mapping text;
  TallowStatus status = map_file(path, &text);
  if (!status)
    status = parse_json(text, path, 0, &index);
  unmap(text);
  if (status)
    return status;
  json_t *shards = json_object_get(index, "weight_map");
  json_t *seen = json_object();
  Path copy;
  (void)snprintf(copy.text, sizeof copy.text, "%s", path);
  const char *folder = dirname(copy.text);
  if (!json_is_object(shards))
    status = report(TALLOW_INVALID_MODULE, "%s has no \"weight_map\"", path);
  const char *name = NULL;
  json_t *shard = NULL;
  json_object_foreach(shards, name, shard) {
    const char *file = json_string_value(shard);
    if (!status && (!file || !stays_in_folder(file)))
      status = report(TALLOW_INVALID_MODULE, "%s names no file in its folder for '%s'", path, name);
    if (status || json_object_get(seen, file))
      continue;
    status = json_object_set(seen, file, shard) ? out_of_memory()
                                                : add_file(c, path_in(folder, file, "").text);
  }
  json_decref(seen);
  json_decref(index);
  return status;
}

// Adds a folder's files with this suffix. Hidden ones, such as macOS's "._x", do not count.
static TallowStatus add_each(TallowCheckpoint *c, const char *path, const char *suffix,
                             TallowStatus (*add)(TallowCheckpoint *, const char *)) {
  DIR *folder = opendir(path);
  if (!folder)
    return file_error("read", path);
  TallowStatus status = TALLOW_OK;
  for (struct dirent *entry = readdir(folder); entry && !status; entry = readdir(folder))
    if (entry->d_name[0] != '.' && ends_with(entry->d_name, suffix))
      status = add(c, path_in(path, entry->d_name, "").text);
  closedir(folder);
  return status;
}

static TallowStatus add_path(TallowCheckpoint *c, const char *path) {
  struct stat about;
  if (stat(path, &about))
    return file_error("read", path);
  if (!S_ISDIR(about.st_mode))
    return ends_with(path, ".json") ? add_indexed_files(c, path) : add_file(c, path);
  TallowStatus status = add_each(c, path, ".safetensors.index.json", add_indexed_files);
  // Transformers leaves its index behind when it replaces shards with this one file.
  Path whole = path_in(path, "model.safetensors", "");
  if (status == TALLOW_FILE_ERROR && !c->weight_count && !stat(whole.text, &about))
    status = add_file(c, whole.text);
  if (!status && !c->file_count)
    status = add_each(c, path, ".safetensors", add_file);
  if (!status && !c->file_count)
    status = report(TALLOW_FILE_ERROR, "%s holds no safetensors files", path);
  return status;
}

static int by_name(const void *x, const void *y) {
  return strcmp(((const TallowWeight *)x)->name, ((const TallowWeight *)y)->name);
}

TallowStatus tallow_checkpoint_open(const char *path, TallowCheckpoint **checkpoint) {
  *checkpoint = NULL;
  TallowCheckpoint *c = calloc(1, sizeof *c);
  if (!c)
    return out_of_memory();
  c->headers = json_array();
  TallowStatus status = add_path(c, path);
  if (!status && c->weight_count)
    qsort(c->weights, (size_t)c->weight_count, sizeof *c->weights, by_name);
  for (int64_t i = 1; i < c->weight_count && !status; i++)
    if (by_name(&c->weights[i - 1], &c->weights[i]) == 0)
      status = report(TALLOW_INVALID_MODULE, "'%s' is in two files of %s: name one, or an index",
                      c->weights[i].name, path);
  if (status)
    tallow_checkpoint_free(c);
  else
    *checkpoint = c;
  return status;
}

void tallow_checkpoint_free(TallowCheckpoint *checkpoint) {
  if (!checkpoint)
    return;
  for (int64_t i = 0; i < checkpoint->file_count; i++)
    unmap(checkpoint->files[i]);
  json_decref(checkpoint->headers);
  free(checkpoint->files);
  free(checkpoint->weights);
  free(checkpoint);
}

const TallowWeight *tallow_checkpoint_weights(const TallowCheckpoint *checkpoint, int64_t *count) {
  *count = checkpoint->weight_count;
  return checkpoint->weights;
}

const TallowTensor *checkpoint_find(const TallowCheckpoint *checkpoint, const char *name) {
  const TallowWeight *found = bsearch(&(TallowWeight){name}, checkpoint->weights,
                                      (size_t)checkpoint->weight_count, sizeof *found, by_name);
  return found ? &found->tensor : NULL;
}

void tallow_checkpoint_release_pages(const TallowCheckpoint *checkpoint) {
  for (int64_t i = 0; checkpoint && i < checkpoint->file_count; i++)
    release_pages(checkpoint->files[i]);
}

//===- Writing --------------------------------------------------------------------------------===//

TallowTensor stored_form(const TallowTensor *tensor) {
  if (dtypes[tensor->dtype].safetensors)
    return *tensor;
  return (TallowTensor){tensor->data, TALLOW_U8, 1, {count_bytes(tensor)}};
}

static int64_t padding_after(int64_t bytes) { return -bytes & (TALLOW_ALIGNMENT - 1); }

static TallowStatus append_entry(Header *header, const char *name, TallowTensor tensor) {
  int64_t begin = header->data_bytes;
  int64_t bytes = count_bytes(&tensor);
  if (bytes < 0 || bytes > INT64_MAX / 2 - begin)
    return report(TALLOW_OUT_OF_MEMORY, "'%s' is too large to store", name);
  header->data_bytes += bytes;
  json_t *shape = json_array();
  int failed = 0;
  for (int dim = 0; dim < tensor.rank; dim++)
    failed |= json_array_append_new(shape, json_integer(tensor.sizes[dim]));
  json_t *entry =
      json_pack("{s:s, s:o, s:[II]}", "dtype", dtypes[tensor.dtype].safetensors, "shape", shape,
                "data_offsets", (json_int_t)begin, (json_int_t)header->data_bytes);
  failed |= json_object_set_new(header->json, name, entry);
  return failed ? out_of_memory() : TALLOW_OK;
}

TallowStatus header_add(Header *header, const char *name, const TallowTensor *tensor,
                        int64_t *offset) {
  // The format allows no gaps, so a gap is a tensor too.
  int64_t gap = padding_after(header->data_bytes);
  char gap_name[32];
  (void)snprintf(gap_name, sizeof gap_name, "padding.%lld", (long long)header->data_bytes);
  TallowStatus status =
      gap ? append_entry(header, gap_name, (TallowTensor){NULL, TALLOW_U8, 1, {gap}}) : TALLOW_OK;
  *offset = header->data_bytes;
  return status ? status : append_entry(header, name, stored_form(tensor));
}

char *header_encode(const Header *header, int64_t *bytes) {
  size_t length = json_dumpb(header->json, NULL, 0, JSON_COMPACT);
  if (*bytes < LENGTH_BYTES + (int64_t)length)
    *bytes = LENGTH_BYTES + (int64_t)length;
  *bytes += padding_after(*bytes);
  char *encoded = length ? malloc((size_t)*bytes) : NULL;
  if (!encoded)
    return NULL;
  uint64_t padded_length = htole64((uint64_t)*bytes - LENGTH_BYTES);
  memset(encoded, ' ', (size_t)*bytes);
  memcpy(encoded, &padded_length, LENGTH_BYTES);
  json_dumpb(header->json, encoded + LENGTH_BYTES, length, JSON_COMPACT);
  return encoded;
}
