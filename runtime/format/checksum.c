// Hashes files with libxxhash.
#include "format/checksum.h"

#include <xxhash.h>

static const char MANIFEST_END[] = "\"\n}";

enum {
  DIGITS = sizeof BLANK_CHECKSUM - 1,
  END_BYTES = sizeof MANIFEST_END - 1,
  PART_BYTES = 32 << 20, // a multiple of every size of page
};

static ShortText in_hex(unsigned long long hash) {
  ShortText digits;
  (void)snprintf(digits.text, sizeof digits.text, "%0*llx", DIGITS, hash);
  return digits;
}

ShortText checksum(Mapping contents) {
  return in_hex(XXH3_64bits(contents.data, (size_t)contents.bytes));
}

TallowStatus checksum_large_file(Mapping file, ShortText *digits) {
  XXH3_state_t *state = XXH3_createState();
  if (!state)
    return out_of_memory();
  XXH3_64bits_reset(state);
  for (int64_t at = 0; at < file.bytes; at += PART_BYTES) {
    Mapping part = {file.data + at, file.bytes - at < PART_BYTES ? file.bytes - at : PART_BYTES};
    XXH3_64bits_update(state, part.data, (size_t)part.bytes);
    release_pages(part);
  }
  *digits = in_hex(XXH3_64bits_digest(state));
  XXH3_freeState(state);
  return TALLOW_OK;
}

ShortText early_checksum(Mapping contents) {
  unsigned long long hash = 0xcbf29ce484222325;
  for (int64_t i = 0; i < contents.bytes; i++)
    hash = (hash ^ (unsigned char)contents.data[i]) * 0x100000001b3;
  return in_hex(hash);
}

void seal_manifest(Mapping text) {
  Mapping sealed = {text.data, text.bytes - DIGITS - END_BYTES};
  memcpy(text.data + sealed.bytes, checksum(sealed).text, DIGITS);
}

bool is_sealed(Mapping text) {
  Mapping sealed = {text.data, text.bytes - DIGITS - END_BYTES};
  return sealed.bytes > 0 && memcmp(text.data + sealed.bytes, checksum(sealed).text, DIGITS) == 0 &&
         memcmp(text.data + text.bytes - END_BYTES, MANIFEST_END, END_BYTES) == 0;
}
