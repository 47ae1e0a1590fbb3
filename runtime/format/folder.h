// Replaces the module in a folder so that, whenever the process dies, one whole module is there.
#ifndef TALLOW_RUNTIME_FORMAT_FOLDER_H
#define TALLOW_RUNTIME_FORMAT_FOLDER_H

#include "format/names.h"

#include <dirent.h>

// A save in progress. It holds a lock on the folder, which other saves wait for.
typedef struct {
  const char *path;
  DIR *entries;
  bool is_new;
  ShortText id;
} Folder;

// Refuses a folder that has files but no module. `end_save` follows a failure too.
TallowStatus begin_save(const char *path, Folder *folder);

// Creates this save's file with that suffix, and maps it for writing. Its room on the disk is
// reserved, so that a full disk is an error here rather than a signal later.
TallowStatus create_file(const Folder *folder, const char *suffix, int64_t bytes, Mapping *file);
TallowStatus shrink_file(const Folder *folder, const char *suffix, int64_t bytes, Mapping *file);
// Waits until the data is on the disk, and unmaps it.
TallowStatus finish_file(const Folder *folder, Mapping *file);
TallowStatus write_file(const Folder *folder, const char *suffix, Mapping contents);

TallowStatus commit_manifest(const Folder *folder, const char *text);
// Removes the files that the folder's manifest, new or old, has no use for.
void end_save(Folder *folder);

#endif
