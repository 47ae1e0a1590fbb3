// Reads JSON that nobody has checked: manifests, checkpoints' indexes and safetensors headers.
#ifndef TALLOW_RUNTIME_FORMAT_JSON_H
#define TALLOW_RUNTIME_FORMAT_JSON_H

#include "base/system.h"

#include <jansson.h>

// The safetensors format's limit on a header serves for them all.
enum { MAX_JSON_BYTES = 100000000 };

// `flags` are jansson's, and `what` names the text in an error. A failure leaves `*json` null.
TallowStatus parse_json(Mapping text, const char *what, size_t flags, json_t **json);

#endif
