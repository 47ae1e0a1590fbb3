// Checks shapes, text before it is parsed, and the memory that is left before it is needed.
#include "Support/Limits.h"
#include "Support/Inspect.h"

#include "tallow/abi.h"

#include <ctype.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

void check_shape(Builder *b, MlirValue value) {
  if (!is_tensor(value))
    return;
  Ints shape = shape_of(b, value);
  if (shape.count > TALLOW_MAX_RANK)
    fail(b, "cannot compile a tensor of rank %d: the limit is %d", shape.count, TALLOW_MAX_RANK);
  int64_t room = MAX_STATIC_EXTENT;
  for (int dim = 0; dim < shape.count; dim++)
    room /= shape.at[dim] > 0 ? shape.at[dim] : 1;
  if (!room)
    fail(b, "the sizes of %s multiply to more than the limit of %lld", type_text(b, type_of(value)),
         (long long)MAX_STATIC_EXTENT);
}

//===- Text -----------------------------------------------------------------------------------===//

typedef struct {
  MlirStringRef name;
  int depth;
  int64_t expansion; // how many aliases it is made of
} Alias;

typedef struct {
  const char *next, *end;
  char closers[MAX_TEXT_NESTING];
  int depth;
  bool is_in_resources; // the outermost bracket is `{-#`
  void *aliases;        // a `tsearch` tree
  Alias *defining;      // the one whose definition is being read, or null
  int line;
  Measurement found;
} Scanner;

static void exceed(Scanner *s, const char *what, int limit) {
  s->found.line = s->line;
  (void)snprintf(s->found.message, sizeof s->found.message, "%s than the limit of %d", what, limit);
}

static char peek(const Scanner *s) { return s->next < s->end ? *s->next : '\0'; }

static bool can_reach(Scanner *s, int depth) {
  if (depth > MAX_TEXT_NESTING)
    exceed(s, "brackets nest deeper", MAX_TEXT_NESTING);
  if (s->defining && s->defining->depth < depth)
    s->defining->depth = depth;
  return !s->found.line;
}

static int by_name(const void *x, const void *y) {
  MlirStringRef left = ((const Alias *)x)->name, right = ((const Alias *)y)->name;
  if (left.length != right.length)
    return left.length < right.length ? -1 : 1;
  return memcmp(left.data, right.data, left.length);
}

// If memory has run out the alias goes uncounted, and the parser finds that out next.
static void define_alias(Scanner *s, Alias alias) {
  s->defining = malloc(sizeof alias);
  if (!s->defining)
    return;
  *s->defining = alias;
  if (!tsearch(s->defining, &s->aliases, by_name)) {
    free(s->defining);
    s->defining = NULL;
  }
}

static void scan_alias(Scanner *s) {
  Alias named = {{s->next - 1}, .expansion = 1};
  while (peek(s) && (isalnum((unsigned char)peek(s)) || strchr("_$.-", peek(s))))
    s->next++;
  named.name.length = (size_t)(s->next - named.name.data);
  while (peek(s) == ' ' || peek(s) == '\t')
    s->next++;
  Alias *const *known = (Alias *const *)tfind(&named, &s->aliases, by_name);
  if (!known && s->depth == 0 && peek(s) == '=')
    define_alias(s, named);
  if (!known || !can_reach(s, s->depth + (*known)->depth) || !s->defining)
    return;
  s->defining->expansion += (*known)->expansion;
  if (s->defining->expansion > MAX_ALIAS_EXPANSION)
    exceed(s, "an alias is made of more aliases", MAX_ALIAS_EXPANSION);
}

static void skip_string(Scanner *s) {
  while (s->next < s->end && *s->next != '"' && *s->next != '\n')
    s->next += *s->next == '\\' && s->next + 1 < s->end ? 2 : 1;
  s->next += peek(s) == '"';
}

static void skip_comment(Scanner *s) {
  while (s->next < s->end && *s->next != '\n' && *s->next != '\r')
    s->next++;
}

// MLIR takes quadratic time over "1x1x...". Shorter shapes are left to `check_shape`.
static void scan_shape(Scanner *s) {
  int sizes = 0;
  for (; isdigit((unsigned char)peek(s)) || peek(s) == '?' || peek(s) == 'x'; s->next++)
    sizes += peek(s) == 'x';
  if (sizes > MAX_TEXT_NESTING)
    exceed(s, "a shape has more sizes", TALLOW_MAX_RANK);
}

static void scan_token(Scanner *s) {
  static const char openers[] = "([{<", closers[] = ")]}>";
  char c = *s->next++;
  const char *opener = memchr(openers, c, sizeof openers - 1);
  if (c == '\n') {
    s->line++;
    s->defining = s->depth ? s->defining : NULL;
  } else if (c == ':') { // ahead of an op's types
    s->found.ops++;
  } else if (c == '\x1b') {
    s->found = (Measurement){.line = s->line,
                             .message = "the text has a terminal's colour codes, which are not IR"};
  } else if (c == 'x') {
    scan_shape(s);
  } else if (c == '"') {
    skip_string(s);
  } else if (c == '/' && peek(s) == '/') {
    skip_comment(s);
  } else if (c == '#' || c == '!') {
    scan_alias(s);
  } else if ((c == '-' && peek(s) == '>') || (c == '<' && peek(s) == '=')) {
    s->next++;
  } else if (opener && can_reach(s, s->depth + 1)) {
    if (s->depth == 0)
      s->is_in_resources = c == '{' && s->end - s->next > 1 && memcmp(s->next, "-#", 2) == 0;
    s->closers[s->depth++] = closers[opener - openers];
  } else if (s->depth && c == s->closers[s->depth - 1]) {
    s->depth--;
  }
}

static bool starts_with(MlirStringRef text, const char *start) {
  return text.length >= strlen(start) && memcmp(text.data, start, strlen(start)) == 0;
}

size_t byte_order_mark(MlirStringRef text) { return starts_with(text, "\xef\xbb\xbf") ? 3 : 0; }

Measurement measure_text(MlirStringRef text) {
  if (starts_with(text, "ML\xefR")) // bytecode
    return (Measurement){0};
  if (starts_with(text, "\xff\xfe") || starts_with(text, "\xfe\xff"))
    return (Measurement){.line = 1, .message = "the text is UTF-16, but IR must be saved as UTF-8"};
  Scanner s = {text.data, text.data + text.length, .line = 1};
  while (s.next < s.end && !s.found.line)
    scan_token(&s);
  if (s.depth && s.is_in_resources && !s.found.line) // MLIR would read on past the end
    s.found = (Measurement){.line = s.line, .message = "the text is cut off within its resources"};
  tdestroy(s.aliases, free);
  return s.found;
}

//===- Memory ---------------------------------------------------------------------------------===//

enum {
  SPARE_BYTES = 32 << 20,
  BYTES_PER_OP = 2048, // for the several ops that a lowering makes of it
};

// The pages are never touched, so this costs only the two calls.
bool has_room_for_ops(int64_t count) {
  size_t bytes = SPARE_BYTES + (size_t)count * BYTES_PER_OP;
  void *room =
      mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return room != MAP_FAILED && munmap(room, bytes) == 0;
}

static MlirWalkResult count_op(MlirOperation op, void *count) {
  (void)op;
  ++*(int64_t *)count;
  return MlirWalkResultAdvance;
}

bool has_room_to_transform(MlirOperation root) {
  int64_t count = 0;
  mlirOperationWalk(root, count_op, &count, MlirWalkPostOrder);
  return has_room_for_ops(count);
}
