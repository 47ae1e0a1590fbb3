// The entry points through which the tools and the C API get every dialect and pass.
#include "Shim/Registration.h"
#include "Shim/Internal.h"
#include "Support/Limits.h"

#include <llvm/Support/InitLLVM.h>
#include <llvm/Support/MemoryBuffer.h>
#include <llvm/Support/Process.h>
#include <llvm/Support/ToolOutputFile.h>
#include <mlir/CAPI/IR.h>
#include <mlir/CAPI/Support.h>
#include <mlir/InitAllDialects.h>
#include <mlir/InitAllExtensions.h>
#include <mlir/InitAllPasses.h>
#include <mlir/Support/FileUtilities.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>
#include <mutex>

static void register_passes_once() {
  // MLIR keeps passes in one table for the whole process, with no lock.
  static std::once_flag once;
  std::call_once(once, [] {
    mlir::registerAllPasses();
    tallow::register_passes();
  });
}

bool register_another_pass(const PassInfo *pass) {
  register_passes_once();
  return tallow::register_pass(*pass);
}

void register_everything(MlirDialectRegistry registry) {
  register_passes_once();
  mlir::registerAllDialects(*unwrap(registry));
  mlir::registerAllExtensions(*unwrap(registry));
  tallow::register_dialects(*unwrap(registry));
}

static int refuse(const llvm::Twine &message) {
  llvm::errs() << message << '\n';
  return EXIT_FAILURE;
}

// This opens the files itself, so that it can measure the text ahead of the parser.
int run_opt(int argc, char **argv, MlirDialectRegistry registry) {
  const llvm::InitLLVM process(argc, argv);
  const auto [input_path, output_path] = mlir::registerAndParseCLIOptions(
      argc, argv, "Tallow's optimizer driver\n", *unwrap(registry));
  const auto config = mlir::MlirOptMainConfig::createFromCLOptions();
  const bool only_lists = config.shouldShowDialects() || config.shouldListPasses();
  if (!only_lists && input_path == "-" && llvm::sys::Process::StandardInIsUserInput())
    llvm::errs() << "(reading standard input: ctrl-d ends it)\n";
  std::string problem;
  auto input =
      only_lists ? llvm::MemoryBuffer::getMemBuffer("") : mlir::openInputFile(input_path, &problem);
  const auto output = input ? mlir::openOutputFile(output_path, &problem) : nullptr;
  if (!output)
    return refuse(problem);
  if (const size_t mark = byte_order_mark(wrap(input->getBuffer())))
    input = llvm::MemoryBuffer::getMemBufferCopy(input->getBuffer().drop_front(mark),
                                                 input->getBufferIdentifier());
  if (const Measurement found = measure_text(wrap(input->getBuffer())); found.line)
    return refuse(input->getBufferIdentifier() + ":" + llvm::Twine(found.line) +
                  ": error: " + found.message);
  if (mlir::failed(mlir::MlirOptMain(output->os(), std::move(input), *unwrap(registry), config)))
    return EXIT_FAILURE;
  output->keep();
  return EXIT_SUCCESS;
}
