// Locks a module's folder, creates files in it, commits them, and clears away what is left over.
#include "format/folder.h"

#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define DRAFT_SUFFIX ".draft"

static bool is_ours(const char *name) {
  if (!starts_with_id(name))
    return false;
  const char *suffix = name + ID_LENGTH;
  return strcmp(suffix, WEIGHTS_SUFFIX) == 0 || strcmp(suffix, DRAFT_SUFFIX) == 0 ||
         ends_with(suffix, CODE_SUFFIX) || ends_with(suffix, SPIRV_SUFFIX) ||
         ends_with(suffix, PTX_SUFFIX);
}

// The id in the folder's manifest. It is empty if there is none that can be read.
static ShortText current_id(const Folder *folder) {
  json_t *manifest =
      json_load_file(path_in(folder->path, MANIFEST_FILE, "").text, JSON_ALLOW_NUL, NULL);
  const char *named = json_string_value(json_object_get(manifest, "id"));
  ShortText id = {""};
  if (named && starts_with_id(named))
    memcpy(id.text, named, ID_LENGTH);
  json_decref(manifest);
  return id;
}

// Removes the files of every save but the one that the manifest names.
static void sweep(const Folder *folder) {
  ShortText current = current_id(folder);
  rewinddir(folder->entries);
  for (struct dirent *entry = readdir(folder->entries); entry; entry = readdir(folder->entries)) {
    const char *name = entry->d_name;
    if (!is_ours(name) || strncmp(name, current.text, ID_LENGTH) == 0)
      continue;
    // Without a readable manifest, there is no telling which of the others' files are in use.
    if (strncmp(name, folder->id.text, ID_LENGTH) == 0 || *current.text)
      unlinkat(dirfd(folder->entries), name, 0);
  }
}

// A damaged module, or a first save that was killed, is known by its files' names.
static bool is_empty_or_module(const Folder *folder) {
  bool is_empty = true;
  for (struct dirent *entry = readdir(folder->entries); entry; entry = readdir(folder->entries)) {
    if (is_ours(entry->d_name))
      return true;
    is_empty &= strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
  }
  return is_empty || *current_id(folder).text;
}

static void make_parents(const char *path) {
  Path parent = path_in(path, "", "");
  for (char *slash = strchr(parent.text + 1, '/'); slash && slash[1];
       slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    mkdir(parent.text, 0777);
    *slash = '/';
  }
}

TallowStatus begin_save(const char *path, Folder *folder) {
  *folder = (Folder){path};
  unsigned long long digits = 0;
  if (syscall(SYS_getrandom, &digits, sizeof digits, 0) != sizeof digits)
    return file_error("make an id for", path);
  (void)snprintf(folder->id.text, sizeof folder->id.text, ID_PREFIX "%016llx", digits);
  make_parents(path);
  folder->is_new = mkdir(path, 0777) == 0;
  if (!folder->is_new && errno != EEXIST)
    return file_error("create", path);
  folder->entries = opendir(path);
  if (!folder->entries)
    return file_error("save to", path);
  while (flock(dirfd(folder->entries), LOCK_EX) && errno == EINTR) {
  }
  if (!is_empty_or_module(folder))
    return report(TALLOW_FILE_ERROR, "cannot save to %s: it is not empty, and is not a module",
                  path);
  sweep(folder); // what killed saves left may fill the disk
  return TALLOW_OK;
}

TallowStatus create_file(const Folder *folder, const char *suffix, int64_t bytes, Mapping *file) {
  Path path = path_in(folder->path, folder->id.text, suffix);
  int descriptor = open(path.text, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  if (descriptor < 0)
    return file_error("create", path.text);
  errno = posix_fallocate(descriptor, 0, bytes);
  void *data = errno ? MAP_FAILED
                     : mmap(NULL, (size_t)bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  TallowStatus status = data == MAP_FAILED ? file_error("write", path.text) : TALLOW_OK;
  close(descriptor);
  if (status)
    return status;
  // Readers share these pages through the page cache, and stream large ones faster.
  madvise(data, (size_t)bytes, MADV_HUGEPAGE);
  *file = (Mapping){data, bytes};
  return TALLOW_OK;
}

TallowStatus shrink_file(const Folder *folder, const char *suffix, int64_t bytes, Mapping *file) {
  Path path = path_in(folder->path, folder->id.text, suffix);
  if (truncate(path.text, bytes) ||
      mremap(file->data, (size_t)file->bytes, (size_t)bytes, 0) == MAP_FAILED)
    return file_error("write", path.text);
  file->bytes = bytes;
  return TALLOW_OK;
}

TallowStatus finish_file(const Folder *folder, Mapping *file) {
  TallowStatus status =
      msync(file->data, (size_t)file->bytes, MS_SYNC) ? file_error("write to", folder->path) : 0;
  unmap(*file);
  *file = (Mapping){0};
  return status;
}

TallowStatus write_file(const Folder *folder, const char *suffix, Mapping contents) {
  Mapping file = {0};
  TallowStatus status = create_file(folder, suffix, contents.bytes, &file);
  if (status)
    return status;
  memcpy(file.data, contents.data, (size_t)contents.bytes);
  return finish_file(folder, &file);
}

TallowStatus commit_manifest(const Folder *folder, const char *text) {
  TallowStatus status =
      write_file(folder, DRAFT_SUFFIX, (Mapping){(char *)text, (int64_t)strlen(text)});
  if (status)
    return status;
  Path draft = path_in(folder->path, folder->id.text, DRAFT_SUFFIX);
  Path manifest = path_in(folder->path, MANIFEST_FILE, "");
  // The new files' names must be on the disk before the manifest, and that before the old ones go.
  int entries = dirfd(folder->entries);
  if (fsync(entries) || rename(draft.text, manifest.text) || fsync(entries))
    return file_error("write", manifest.text);
  return TALLOW_OK;
}

void end_save(Folder *folder) {
  if (!folder->entries)
    return;
  sweep(folder);
  if (folder->is_new)
    rmdir(folder->path);                  // which fails, as it should, if the save filled it
  flock(dirfd(folder->entries), LOCK_UN); // or a child that was forked meanwhile would keep it
  closedir(folder->entries);
}
