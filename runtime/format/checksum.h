// The checksums of a saved module's files. They find damage, and are no defence against tampering.
#ifndef TALLOW_RUNTIME_FORMAT_CHECKSUM_H
#define TALLOW_RUNTIME_FORMAT_CHECKSUM_H

#include "format/names.h"

// The 64-bit XXH3 hash, in hex.
ShortText checksum(Mapping contents);
// The same for a mapped file, of which only a small part is in this process's memory at a time.
TallowStatus checksum_large_file(Mapping file, ShortText *digits);
// What the format's versions before CHECKSUMS_VERSION have instead: the 64-bit FNV-1a hash.
ShortText early_checksum(Mapping contents);

// A manifest's last member is "checksum", which is that of all the text before its digits. The text
// is first written with any digits there.
#define BLANK_CHECKSUM "0000000000000000"
void seal_manifest(Mapping text);
bool is_sealed(Mapping text);

#endif
