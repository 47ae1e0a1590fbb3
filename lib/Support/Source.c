// Spells a location for generated code, which goes to other people's machines.
#include "Support/Inspect.h"

#include <string.h>
#include <unistd.h>

// Where the last name before `end` starts. IR may have been written on Windows.
static const char *last_name(const char *path, const char *end) {
  while (end != path && end[-1] != '/' && end[-1] != '\\')
    end--;
  return end;
}

// The path from the file's outermost Python package on, or else the file's bare name. The file
// need not be on this machine, and an installed package need have no __init__.py.
static const char *within_package(Builder *b, const char *path) {
  const char *name = last_name(path, path + strlen(path));
  const char *start = name;
  for (const char *at = name; at != path;) {
    const char *folder = last_name(path, at - 1);
    const char *text = format(b, "%.*s", (int)(at - 1 - folder), folder);
    if (strcmp(text, "site-packages") == 0 || strcmp(text, "dist-packages") == 0)
      return at;
    if (at == start && *text && !access(format(b, "%.*s__init__.py", (int)(at - path), path), F_OK))
      start = folder;
    at = folder;
  }
  return start;
}

const char *source_line(Builder *b, MlirLocation place) {
  if (mlirLocationIsAFileLineColRange(place)) {
    const char *file = mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(place)).data;
    int line = mlirLocationFileLineColRangeGetStartLine(place);
    // A place without a line is not in a file, but in a graph: an ONNX node, by its name.
    bool is_node = !line && strncmp(file, "node ", strlen("node ")) == 0;
    return is_node ? file : format(b, "%s:%d", within_package(b, file), line);
  }
  if (mlirLocationIsAName(place))
    return source_line(b, mlirLocationNameGetChildLoc(place));
  if (mlirLocationIsACallSite(place))
    return source_line(b, mlirLocationCallSiteGetCallee(place));
  if (!mlirLocationIsAFused(place) || !mlirLocationFusedGetNumLocations(place))
    return "";
  MlirLocation *parts = NEW(b, MlirLocation, mlirLocationFusedGetNumLocations(place));
  mlirLocationFusedGetLocations(place, parts);
  return source_line(b, parts[0]);
}

const char *module_name(MlirLocation place) {
  return mlirLocationIsAName(place) ? mlirIdentifierStr(mlirLocationNameGetName(place)).data : "";
}
