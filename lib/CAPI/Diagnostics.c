// Writes diagnostics as a compiler prints them: the place, the message, and the line of source.
#include "CAPI/Program.h"
#include "Support/Inspect.h"

#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum { MAX_QUOTED_BYTES = 200 };

void write_chunk(MlirStringRef chunk, void *stream) {
  (void)fwrite(chunk.data, 1, chunk.length, stream);
}

// The innermost file and line in a location, or null.
static MlirLocation innermost(MlirLocation location) {
  if (mlirLocationIsAFileLineColRange(location))
    return location;
  if (mlirLocationIsACallSite(location))
    return innermost(mlirLocationCallSiteGetCallee(location));
  if (mlirLocationIsAName(location))
    return innermost(mlirLocationNameGetChildLoc(location));

  MlirLocation found = {NULL};
  unsigned count = mlirLocationIsAFused(location) ? mlirLocationFusedGetNumLocations(location) : 0;
  MlirLocation *parts = count > 0 ? calloc(count, sizeof *parts) : NULL;
  if (parts)
    mlirLocationFusedGetLocations(location, parts);
  for (unsigned i = 0; parts && i < count && mlirLocationIsNull(found); i++)
    found = innermost(parts[i]);
  free(parts);
  return found;
}

// The parser calls the text that it was handed "-".
static FILE *open_source(const TallowProgram *program, const char *file) {
  if (program->source && strcmp(file, "-") == 0)
    return fmemopen(program->source, program->source_bytes, "r");
  struct stat status;
  return stat(file, &status) == 0 && S_ISREG(status.st_mode) ? fopen(file, "r") : NULL;
}

static void quote_line(const TallowProgram *program, const char *file, int number) {
  FILE *source = open_source(program, file);
  if (!source)
    return;
  char *line = NULL;
  size_t capacity = 0;
  int reached = 0;
  while (reached < number && getline(&line, &capacity, source) >= 0)
    reached++;
  if (line && reached == number) {
    const char *text = line + strspn(line, " \t");
    size_t length = strcspn(text, "\r\n");
    (void)fprintf(program->diagnostics.stream, "    %.*s\n",
                  length < MAX_QUOTED_BYTES ? (int)length : MAX_QUOTED_BYTES, text);
  }
  free(line);
  (void)fclose(source);
}

static const char *file_of(MlirLocation place) {
  return mlirIdentifierStr(mlirLocationFileLineColRangeGetFilename(place)).data;
}

static void write_place(FILE *out, MlirLocation place) {
  (void)fputs(file_of(place), out);
  if (mlirLocationFileLineColRangeGetStartLine(place) > 0)
    (void)fprintf(out, ":%d", mlirLocationFileLineColRangeGetStartLine(place));
  if (mlirLocationFileLineColRangeGetStartColumn(place) > 0)
    (void)fprintf(out, ":%d", mlirLocationFileLineColRangeGetStartColumn(place));
}

static void write_callers(FILE *out, MlirLocation location) {
  if (mlirLocationIsAName(location))
    location = mlirLocationNameGetChildLoc(location);
  while (mlirLocationIsACallSite(location)) {
    location = mlirLocationCallSiteGetCaller(location);
    MlirLocation place = innermost(location);
    if (mlirLocationIsNull(place))
      continue;
    (void)fputs("  called from ", out);
    write_place(out, place);
    (void)fputc('\n', out);
  }
}

MlirLogicalResult record_diagnostic(MlirDiagnostic diagnostic, void *data) {
  static const char *const severities[] = {
      [MlirDiagnosticError] = "error",
      [MlirDiagnosticWarning] = "warning",
      [MlirDiagnosticNote] = "note",
      [MlirDiagnosticRemark] = "remark",
  };
  TallowProgram *program = data;
  FILE *out = program->diagnostics.stream;
  MlirLocation location = mlirDiagnosticGetLocation(diagnostic);
  MlirLocation place = innermost(location);
  if (!mlirLocationIsNull(place)) {
    write_place(out, place);
    (void)fputs(": ", out);
  }
  (void)fprintf(out, "%s: ", severities[mlirDiagnosticGetSeverity(diagnostic)]);
  mlirDiagnosticPrint(diagnostic, write_chunk, out);
  (void)fputc('\n', out);
  if (!mlirLocationIsNull(place))
    quote_line(program, file_of(place), mlirLocationFileLineColRangeGetStartLine(place));
  write_callers(out, location);
  for (intptr_t i = 0; i < mlirDiagnosticGetNumNotes(diagnostic); i++)
    record_diagnostic(mlirDiagnosticGetNote(diagnostic, i), program);
  return mlirLogicalResultSuccess();
}
