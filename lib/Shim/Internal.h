// What the shim's files share among themselves.
#ifndef TALLOW_SHIM_INTERNAL_H
#define TALLOW_SHIM_INTERNAL_H

#include <llvm/ADT/StringRef.h>
#include <mlir/Support/LLVM.h>

struct PassInfo;

namespace mlir {
class AsmParser;
class AsmPrinter;
class Dialect;
class DialectRegistry;
class OpAsmParser;
class OpAsmPrinter;
class Operation;
struct OperationState;
class TypeIDAllocator;
} // namespace mlir

namespace tallow {

// Both do nothing if the process has them already, as when tallow-opt loads the plugin.
void register_dialects(mlir::DialectRegistry &registry);
void register_passes();
void register_tm_tensor(mlir::DialectRegistry &registry); // part of `register_dialects`
bool register_pass(const ::PassInfo &info);               // false if its name is taken

// Registers the ops whose names start with the dialect's.
void register_ops(mlir::Dialect &dialect, mlir::TypeIDAllocator &ids);

mlir::ParseResult parse_op(llvm::StringRef syntax, mlir::OpAsmParser &parser,
                           mlir::OperationState &state);
void print_op(llvm::StringRef syntax, mlir::OpAsmPrinter &printer, mlir::Operation *op);

} // namespace tallow

#endif
