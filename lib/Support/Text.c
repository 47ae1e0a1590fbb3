// Searches lists of words, and prints types and ops into the builder's memory.
#include "Support/Inspect.h"

#include <string.h>

int find_word(const char *words, const char *word) {
  for (int position = 0;; position++) {
    size_t length = strcspn(words, "| ");
    if (strncmp(words, word, length) == 0 && !word[length])
      return position;
    if (!words[length])
      return -1;
    words += length + 1;
  }
}

enum { FIRST_GUESS = 1 << 14 };

// The callback runs below C++ frames, where the builder must not fail, so it cannot grow the text.
// It counts what does not fit, and then the text is printed again, into memory of that size.
typedef struct {
  char *bytes;
  size_t capacity, length;
} PrintBuffer;

static void append_text(MlirStringRef piece, void *data) {
  PrintBuffer *text = data;
  if (piece.length && text->length + piece.length <= text->capacity)
    memcpy(text->bytes + text->length, piece.data, piece.length);
  text->length += piece.length;
}

static const char *print(Builder *b, void (*printer)(const void *, PrintBuffer *),
                         const void *subject) {
  char guess[FIRST_GUESS];
  PrintBuffer text = {guess, sizeof guess};
  printer(subject, &text);
  char *bytes = allocate(b, text.length + 1);
  if (text.length <= text.capacity)
    return memcpy(bytes, guess, text.length);
  printer(subject, &(PrintBuffer){bytes, text.length});
  return bytes;
}

static void print_type(const void *type, PrintBuffer *text) {
  mlirTypePrint((MlirType){type}, append_text, text);
}

static void print_op(const void *op, PrintBuffer *text) {
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsPrintGenericOpForm(flags);
  mlirOpPrintingFlagsUseLocalScope(flags);
  mlirOperationPrintWithFlags((MlirOperation){(void *)op}, flags, append_text, text);
  mlirOpPrintingFlagsDestroy(flags);
}

const char *type_text(Builder *b, MlirType type) { return print(b, print_type, type.ptr); }
const char *op_text(Builder *b, MlirOperation op) { return print(b, print_op, op.ptr); }
