// Parses JSON within a limit on its size, and tells damage from a lack of memory.
#include "format/json.h"

#include <errno.h>

TallowStatus parse_json(Mapping text, const char *what, size_t flags, json_t **json) {
  *json = NULL;
  if (text.bytes > MAX_JSON_BYTES)
    return report(TALLOW_INVALID_MODULE, "%s has %lld bytes of JSON, above the limit of %d", what,
                  (long long)text.bytes, MAX_JSON_BYTES);
  json_error_t error;
  errno = 0;
  *json = json_loadb(text.data ? text.data : "", (size_t)text.bytes, flags, &error);
  if (*json)
    return TALLOW_OK;
  if (errno == ENOMEM) // jansson would blame the text
    return report(TALLOW_OUT_OF_MEMORY, "out of memory while reading %s", what);
  bool is_cut = json_error_code(&error) == json_error_premature_end_of_input;
  return report(TALLOW_INVALID_MODULE, "%s is %s: line %d: %s", what,
                is_cut ? "truncated" : "damaged", error.line, error.text);
}
