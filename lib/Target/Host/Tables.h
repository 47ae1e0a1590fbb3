// Constant records of the ABI, each of whose fields is a number or an address.
#ifndef TALLOW_TARGET_HOST_TABLES_H
#define TALLOW_TARGET_HOST_TABLES_H

#include "Target/Host/Host.h"

typedef struct {
  const char *symbol; // null for a number
  int64_t number;
} Field;
typedef LIST(Field) Fields;

// Each gives the address of what it defines. A table with a name is exported.
Field define_table(Builder *b, ModuleCode *module, const char *name, Fields fields);
// Equal bytes are stored once.
Field define_data(Builder *b, ModuleCode *module, const void *bytes, size_t size);
Field define_text(Builder *b, ModuleCode *module, const char *text);

#endif
