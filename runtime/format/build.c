// Reads what a shared object says about itself. `dlsym` cannot, if it is for another architecture.
#include "format/build.h"

#include <elf.h>
#include <string.h>

// The first row whose feature a build uses names it, as lib/Target/Description/Cpus.c does.
static const struct {
  const char *feature, *name;
} targets[] = {
    {.feature = "avx512vnni", .name = "avx512vnni"},
    {.feature = "avx512f", .name = "avx512"},
    {.feature = "avxvnni", .name = "avxvnni"},
    {.feature = "avx2", .name = "avx2"},
    {.feature = "i8mm", .name = "i8mm"},
    {.feature = "dotprod", .name = "dotprod"},
    {.feature = "neon", .name = "neon"},
    {.feature = "", .name = "generic"},
};

static bool read_at(Mapping file, uint64_t offset, void *to, size_t bytes) {
  bool fits = offset <= (uint64_t)file.bytes && bytes <= (uint64_t)file.bytes - offset;
  return fits && memcpy(to, file.data + offset, bytes);
}

static const char *text_at(Mapping file, uint64_t offset) {
  bool ends = offset < (uint64_t)file.bytes && memchr(file.data + offset, 0, file.bytes - offset);
  return ends ? file.data + offset : NULL;
}

static bool read_section(Mapping file, const Elf64_Ehdr *header, unsigned position,
                         Elf64_Shdr *section) {
  return position < header->e_shnum &&
         read_at(file, header->e_shoff + position * sizeof *section, section, sizeof *section);
}

// The string that the file exports under this name, or null.
static const char *exported_text(Mapping file, const Elf64_Ehdr *header, const char *name) {
  Elf64_Shdr symbols = {0};
  Elf64_Shdr names;
  for (unsigned i = 0; symbols.sh_type != SHT_DYNSYM; i++)
    if (!read_section(file, header, i, &symbols))
      return NULL;
  if (!read_section(file, header, symbols.sh_link, &names))
    return NULL;
  Elf64_Sym symbol;
  for (uint64_t at = 0;
       at < symbols.sh_size && read_at(file, symbols.sh_offset + at, &symbol, sizeof symbol);
       at += sizeof symbol) {
    const char *found = text_at(file, names.sh_offset + symbol.st_name);
    Elf64_Shdr home;
    if (found && strcmp(found, name) == 0 && read_section(file, header, symbol.st_shndx, &home))
      return text_at(file, symbol.st_value - home.sh_addr + home.sh_offset);
  }
  return NULL;
}

static json_t *split_at_commas(const char *text) {
  json_t *items = json_array();
  for (size_t length = 0; *text; text += length + (text[length] == ',')) {
    length = strcspn(text, ",");
    if (json_array_append_new(items, json_stringn_nocheck(text, length))) {
      json_decref(items);
      return NULL;
    }
  }
  return items;
}

TallowStatus read_build(const char *path, Build *build) {
  *build = (Build){0};
  TallowStatus status = map_file(path, &build->file);
  if (status)
    return status;
  Elf64_Ehdr header;
  bool is_elf = read_at(build->file, 0, &header, sizeof header) &&
                memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
  const char *features =
      is_elf ? exported_text(build->file, &header, TALLOW_FEATURES_SYMBOL) : NULL;
  if (!features)
    return report(TALLOW_INVALID_MODULE, "%s was not compiled by Tallow, or is truncated", path);
  const char *fingerprint = exported_text(build->file, &header, TALLOW_FINGERPRINT_SYMBOL);
  build->fingerprint = fingerprint ? fingerprint : "";
  build->architecture = header.e_machine == EM_AARCH64 ? "aarch64" : "x86_64";
  for (int i = 0; !build->name; i++)
    build->name = strstr(features, targets[i].feature) ? targets[i].name : NULL;
  build->features = split_at_commas(features);
  return build->features ? TALLOW_OK : out_of_memory();
}

void free_build(Build *build) {
  unmap(build->file);
  json_decref(build->features);
}
