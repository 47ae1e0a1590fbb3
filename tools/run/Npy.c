// NumPy's .npy format: a magic string, a version, a header that is a Python dict, and the data.
#include "Run.h"
#include "base/memory.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "'<' is taken for the native order");

static const char MAGIC[] = "\x93NUMPY";
enum {
  MAGIC_BYTES = sizeof MAGIC - 1,
  MAX_HEADER_BYTES = 1 << 20,
  DATA_ALIGNMENT = 64,
  GROWTH_DIGITS = 21, // NumPy leaves room for the first size to grow to this
};

typedef struct {
  const char *path;
  FILE *file;
  const char *next; // in the header
  int64_t wanted;
  TallowTensor tensor;
  bool is_big_endian, is_fortran;
  TallowStatus status; // of the first fault; the steps after it do no harm
} Reader;

__attribute__((format(printf, 2, 3))) static void refuse(Reader *r, const char *format, ...) {
  char fault[256 + sizeof(TypeText)];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(fault, sizeof fault, format, arguments);
  va_end(arguments);
  if (!r->status)
    r->status = report(TALLOW_INVALID_ARGUMENT, "%s %s", r->path, fault);
}

//===- The header -----------------------------------------------------------------------------===//

static bool accept(Reader *r, const char *token) {
  while (isspace((unsigned char)*r->next))
    r->next++;
  bool matches = strncmp(r->next, token, strlen(token)) == 0;
  r->next += matches ? strlen(token) : 0;
  return matches;
}

// Says whether all is well so far.
static bool expect(Reader *r, bool holds, const char *wanted) {
  if (!holds)
    refuse(r, "has a malformed header: %s was expected", wanted);
  return !r->status;
}

typedef struct {
  char text[32];
} Word;

static Word read_string(Reader *r) {
  Word word = {""};
  if (!expect(r, accept(r, "'") || accept(r, "\""), "a string"))
    return word;
  const char *end = strchr(r->next, r->next[-1]);
  if (!expect(r, end && end - r->next < (ptrdiff_t)sizeof word.text, "a short string"))
    return word;
  memcpy(word.text, r->next, (size_t)(end - r->next));
  r->next = end + 1;
  return word;
}

static void read_dtype(Reader *r) {
  if (accept(r, "["))
    refuse(r, "has a structured dtype, which Tallow does not take");
  Word descr = read_string(r);
  const char *code = descr.text + (descr.text[0] && strchr("<>|=", descr.text[0]));
  r->is_big_endian = descr.text[0] == '>';
  // NumPy lacks bf16 and the 8-bit floats, so their bits may come as any dtype of that width.
  if (r->wanted >= 0 && dtypes[r->wanted].numpy == 'V' && strlen(code) == 2 &&
      (strchr("uiV", code[0]) || strcmp(code, "f1") == 0) &&
      code[1] - '0' == dtypes[r->wanted].bytes) {
    r->tensor.dtype = r->wanted;
    return;
  }
  for (r->tensor.dtype = 0; r->tensor.dtype < DTYPE_COUNT; r->tensor.dtype++) {
    const DTypeInfo *dtype = &dtypes[r->tensor.dtype];
    char spelling[8];
    (void)snprintf(spelling, sizeof spelling, "%c%d", dtype->numpy, dtype->bytes);
    if (strcmp(code, spelling) == 0 && strcmp(code, "V1") != 0) // which names no one format
      return;
  }
  refuse(r, "has the dtype '%s', which Tallow does not take", descr.text);
}

static void read_order(Reader *r) {
  r->is_fortran = accept(r, "True");
  expect(r, r->is_fortran || accept(r, "False"), "True or False");
}

static void read_shape(Reader *r) {
  expect(r, accept(r, "("), "a tuple of sizes");
  bool may_go_on = true;
  for (r->tensor.rank = 0; !r->status && !accept(r, ")"); r->tensor.rank++) {
    if (r->tensor.rank == TALLOW_MAX_RANK) {
      refuse(r, "has a rank above Tallow's limit of %d", TALLOW_MAX_RANK);
      return;
    }
    char *end = NULL;
    errno = 0;
    r->tensor.sizes[r->tensor.rank] = strtoll(r->next, &end, 10);
    expect(r, may_go_on && isdigit((unsigned char)*r->next) && !errno, "a size");
    r->next = end + (*end == 'L'); // as Python 2 wrote it
    may_go_on = accept(r, ",");
  }
}

static void read_dict(Reader *r) {
  static const struct {
    const char *key;
    void (*read)(Reader *);
  } fields[] = {{"descr", read_dtype}, {"fortran_order", read_order}, {"shape", read_shape}};
  expect(r, accept(r, "{"), "'{'");
  unsigned seen = 0;
  for (bool may_go_on = true; !accept(r, "}"); may_go_on = accept(r, ",")) {
    expect(r, may_go_on, "',' or '}'");
    Word key = read_string(r);
    int i = 0;
    while (i < COUNT(fields) && strcmp(fields[i].key, key.text) != 0)
      i++;
    if (!expect(r, i < COUNT(fields) && accept(r, ":"), "descr, fortran_order or shape"))
      return;
    fields[i].read(r);
    seen |= 1U << i;
  }
  expect(r, seen == (1U << COUNT(fields)) - 1, "each of descr, fortran_order and shape");
}

//===- Reading --------------------------------------------------------------------------------===//

static size_t read_up_to(Reader *r, void *to, size_t bytes) {
  size_t got = r->status ? 0 : fread(to, 1, bytes, r->file);
  if (!r->status && ferror(r->file))
    r->status = file_error("read", r->path);
  return got;
}

static void read_exactly(Reader *r, void *to, size_t bytes, const char *part) {
  size_t got = read_up_to(r, to, bytes);
  if (got < bytes)
    refuse(r, "is truncated: it has %zu of the %zu bytes of its %s", got, bytes, part);
}

static uint32_t read_header_length(Reader *r) {
  unsigned char start[MAGIC_BYTES + 2] = {0};
  read_up_to(r, start, sizeof start);
  if (memcmp(start, "PK", 2) == 0)
    refuse(r, "is a zip archive, such as .npz or .pt, but a .npy file was expected");
  if (memcmp(start, MAGIC, MAGIC_BYTES) != 0)
    refuse(r, "is not a .npy file");
  int version = start[MAGIC_BYTES];
  if (version < 1 || version > 3 || start[MAGIC_BYTES + 1])
    refuse(r, "has .npy format version %d.%d, but 1.0, 2.0 or 3.0 was expected", version,
           start[MAGIC_BYTES + 1]);
  uint32_t length = 0;
  read_exactly(r, &length, version == 1 ? 2 : 4, "header's length");
  if (length > MAX_HEADER_BYTES)
    refuse(r, "has a header of %u bytes, above the limit of %d", length, MAX_HEADER_BYTES);
  return r->status ? 0 : length;
}

static void read_header(Reader *r) {
  uint32_t length = read_header_length(r);
  char *header = new_array(length, 1);
  if (!header)
    r->status = out_of_memory();
  read_exactly(r, header, length, "header");
  r->next = header;
  if (!r->status)
    read_dict(r);
  free(header);
}

static void read_data(Reader *r) {
  int64_t bytes = count_bytes(&r->tensor);
  r->tensor.data = allocate_aligned(bytes);
  if (!r->tensor.data)
    refuse(r, "claims to be %s, which does not fit in memory", type_text(&r->tensor).text);
  read_exactly(r, r->tensor.data, (size_t)bytes, "data");
  if (!r->status && fgetc(r->file) != EOF)
    refuse(r, "is damaged, or holds several arrays: it goes on after its %s",
           type_text(&r->tensor).text);
}

static void swap_bytes(const TallowTensor *tensor) {
  const DTypeInfo *dtype = &dtypes[tensor->dtype];
  int width = dtype->numpy == 'c' ? dtype->bytes / 2 : dtype->bytes;
  char *end = (char *)tensor->data + count_bytes(tensor);
  for (char *word = tensor->data; word != end; word += width)
    for (int i = 0; i < width / 2; i++) {
      char byte = word[i];
      word[i] = word[width - 1 - i];
      word[width - 1 - i] = byte;
    }
}

static TallowView view_in_order(const TallowTensor *tensor, bool is_fortran) {
  TallowView view = dense_view(tensor);
  int64_t stride = 1;
  for (int dim = 0; is_fortran && dim < tensor->rank; stride *= tensor->sizes[dim++])
    view.strides[dim] = stride;
  return view;
}

TallowStatus read_npy(const char *path, int64_t wanted, TallowView *view) {
  Reader r = {path, fopen(path, "rb"), .wanted = wanted};
  if (!r.file)
    return file_error("read", path);
  read_header(&r);
  if (!r.status)
    read_data(&r);
  (void)fclose(r.file);
  if (!r.status && r.is_big_endian)
    swap_bytes(&r.tensor);
  if (r.status)
    free(r.tensor.data);
  else
    *view = view_in_order(&r.tensor, r.is_fortran);
  return r.status;
}

//===- Writing --------------------------------------------------------------------------------===//

// Byte for byte what `numpy.save` writes.
static size_t format_header(const TallowTensor *tensor, char *header) {
  const DTypeInfo *dtype = &dtypes[tensor->dtype];
  char *dict = stpcpy(header, MAGIC) + 4; // after the version and the length
  char order = dtype->bytes == 1 || dtype->numpy == 'V' ? '|' : '<';
  char *end = dict + sprintf(dict, "{'descr': '%c%c%d', 'fortran_order': False, 'shape': (", order,
                             dtype->numpy, dtype->bytes);
  int room = 0;
  for (int dim = 0; dim < tensor->rank; dim++) {
    int digits = sprintf(end, "%s%lld", dim ? ", " : "", (long long)tensor->sizes[dim]);
    room = dim ? room : GROWTH_DIGITS - digits;
    end += digits;
  }
  end += sprintf(end, "%s), }%*s", tensor->rank == 1 ? "," : "", room, "");
  end += sprintf(end, "%*s\n", DATA_ALIGNMENT - (int)(end + 1 - header) % DATA_ALIGNMENT, "");
  const uint8_t fields[] = {1, 0, (uint8_t)(end - dict), (uint8_t)((end - dict) >> 8)};
  memcpy(header + MAGIC_BYTES, fields, sizeof fields);
  return (size_t)(end - header);
}

TallowStatus write_npy(const char *path, const TallowTensor *tensor) {
  char header[256 + sizeof(TypeText)];
  size_t header_bytes = format_header(tensor, header);
  size_t bytes = (size_t)count_bytes(tensor);
  FILE *file = fopen(path, "wb");
  if (!file)
    return file_error("write", path);
  bool is_written = fwrite(header, 1, header_bytes, file) == header_bytes &&
                    fwrite(tensor->data, 1, bytes, file) == bytes;
  return fclose(file) == 0 && is_written ? TALLOW_OK : file_error("write", path);
}
