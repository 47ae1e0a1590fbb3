// Runs the linker. It reads no library of this machine's, so the code needs no particular glibc.
#include "Target/LLVM/Builtins.h"
#include "Target/LLVM/SharedObject.h"

#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef LIST(const char *) Words;
#define WORDS(...) LITERAL(Words, const char *, __VA_ARGS__)

#define LIBM "libm.so.6"

// A shared object with a name and no symbols.
typedef struct {
  Elf64_Ehdr header;
  Elf64_Shdr sections[4];
  Elf64_Sym symbol;
  Elf64_Dyn dynamic[2];
  char strings[1 + sizeof LIBM];
} StandIn;

// Linking against it makes the loader look in the real libm, for symbols of whichever version.
static void write_stand_in(Builder *b, const Architecture *architecture, const char *path) {
  enum { STRINGS = 1 };
  const StandIn library = {.header = {.e_ident = {ELFMAG0, ELFMAG1, ELFMAG2, ELFMAG3, ELFCLASS64,
                                                  ELFDATA2LSB, EV_CURRENT},
                                      .e_type = ET_DYN,
                                      .e_machine = architecture->elf_machine,
                                      .e_version = EV_CURRENT,
                                      .e_shoff = offsetof(StandIn, sections),
                                      .e_shentsize = sizeof(Elf64_Shdr),
                                      .e_shnum = COUNT(library.sections)},
                           .sections = {[STRINGS] = {.sh_type = SHT_STRTAB,
                                                     .sh_offset = offsetof(StandIn, strings),
                                                     .sh_size = sizeof library.strings},
                                        {.sh_type = SHT_DYNSYM,
                                         .sh_offset = offsetof(StandIn, symbol),
                                         .sh_size = sizeof library.symbol,
                                         .sh_link = STRINGS,
                                         .sh_info = 1,
                                         .sh_entsize = sizeof(Elf64_Sym)},
                                        {.sh_type = SHT_DYNAMIC,
                                         .sh_offset = offsetof(StandIn, dynamic),
                                         .sh_size = sizeof library.dynamic,
                                         .sh_link = STRINGS,
                                         .sh_entsize = sizeof(Elf64_Dyn)}},
                           .dynamic = {{DT_SONAME, {1}}},
                           .strings = "\0" LIBM};
  FILE *file = fopen(path, "wbe");
  bool is_written = file && fwrite(&library, sizeof library, 1, file);
  if (!file || fclose(file) || !is_written)
    fail(b, "cannot write %s: %s", path, strerror(errno));
}

// A self-contained build names its linker from the folder that this library lies in.
static const char *find_linker(Builder *b) {
  static const char linker[] = TALLOW_LINKER;
  Dl_info library;
  if (linker[0] == '/' || !dladdr(linker, &library))
    return linker;
  const char *slash = strrchr(library.dli_fname, '/');
  return format(b, "%.*s%s", slash ? (int)(slash + 1 - library.dli_fname) : 0, library.dli_fname,
                linker);
}

// The linker writes its file in order, and the table of sections comes last.
static bool is_whole(const char *path) {
  FILE *file = fopen(path, "rbe");
  if (!file)
    return false;
  Elf64_Ehdr header;
  bool has_end = fread(&header, sizeof header, 1, file) && !fseek(file, 0, SEEK_END) &&
                 (uint64_t)ftell(file) == header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr);
  (void)fclose(file);
  return has_end;
}

// The linker's status is lost if the host ignores SIGCHLD or reaps every child. Its output then
// tells.
static void run_linker(Builder *b, const char *output, Words inputs) {
  Words command = WORDS(find_linker(b), "-shared", "--threads=1", "-o", output);
  APPEND(b, command, inputs);
  PUSH(b, command, NULL);
  if (unlink(output) && errno != ENOENT)
    fail(b, "cannot replace %s: %s", output, strerror(errno));
  pid_t linker = 0;
  int error = posix_spawn(&linker, command.at[0], NULL, NULL, (char *const *)command.at, environ);
  if (error)
    fail(b, "cannot run the linker %s: %s", command.at[0], strerror(error));
  int status = 0;
  pid_t ended = 0;
  while ((ended = waitpid(linker, &status, 0)) < 0 && errno == EINTR) {
  }
  if (ended < 0 ? !is_whole(output) : status)
    fail(b, "the linker could not write %s", output);
}

typedef struct {
  const Architecture *architecture;
  LLVMContextRef context;
  LLVMTargetMachineRef machine;
  const char *path;
  Words inputs;
} LinkJob;

static void link_inputs(Builder *b, void *data) {
  LinkJob *job = data;
  if (needs_builtins(b, job->context, job->inputs.at[0])) {
    const char *builtins = format(b, "%s.builtins.o", job->path);
    PUSH(b, job->inputs, builtins);
    write_builtins(b, job->context, job->machine, builtins);
  }
  const char *libm = format(b, "%s.%s", job->path, LIBM);
  PUSH(b, job->inputs, libm);
  write_stand_in(b, job->architecture, libm);
  run_linker(b, job->path, job->inputs);
}

void link_object(Builder *b, const Architecture *architecture, LLVMContextRef context,
                 LLVMTargetMachineRef machine, const char *object, const char *path) {
  LinkJob job = {architecture, context, machine, path, WORDS(object)};
  bool linked = attempt(b, link_inputs, &job);
  for (int i = 0; i < job.inputs.count; i++)
    unlink(job.inputs.at[i]);
  if (!linked)
    give_up(b);
}
