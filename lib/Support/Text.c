// Prints types, ops and locations into the builder's memory.
#include "Support/Inspect.h"

#include <string.h>

// The callback runs below C++ frames, where the builder must not fail. So everything is printed
// twice: once to measure it, and once into memory of that size.
typedef struct {
  char *bytes;
  size_t length;
} Text;

static void append_text(MlirStringRef piece, void *data) {
  Text *text = data;
  if (text->bytes && piece.length)
    memcpy(text->bytes + text->length, piece.data, piece.length);
  text->length += piece.length;
}

static const char *print(Builder *b, void (*printer)(const void *, Text *), const void *subject) {
  Text text = {0};
  printer(subject, &text);
  text = (Text){allocate(b, text.length + 1), 0};
  printer(subject, &text);
  return text.bytes;
}

static void print_type(const void *type, Text *text) {
  mlirTypePrint((MlirType){type}, append_text, text);
}

static void print_op(const void *op, Text *text) {
  MlirOpPrintingFlags flags = mlirOpPrintingFlagsCreate();
  mlirOpPrintingFlagsPrintGenericOpForm(flags);
  mlirOpPrintingFlagsUseLocalScope(flags);
  mlirOperationPrintWithFlags((MlirOperation){(void *)op}, flags, append_text, text);
  mlirOpPrintingFlagsDestroy(flags);
}

const char *type_text(Builder *b, MlirType type) { return print(b, print_type, type.ptr); }
const char *op_text(Builder *b, MlirOperation op) { return print(b, print_op, op.ptr); }

const char *source_line(Builder *b, MlirLocation place) {
  if (mlirLocationIsAFileLineColRange(place))
    return format(b, "%s:%d",
                  mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(place)).data,
                  mlirLocationFileLineColRangeGetStartLine(place));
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
