// Registers the pass and pipeline rows of Support/Pass.h under their names.
#include "Shim/Internal.h"
#include "Support/Pass.h"

#include <deque>
#include <llvm/ADT/StringExtras.h>
#include <mlir-c/Dialect/Affine.h>
#include <mlir-c/Dialect/Arith.h>
#include <mlir-c/Dialect/Bufferization.h>
#include <mlir-c/Dialect/Complex.h>
#include <mlir-c/Dialect/ControlFlow.h>
#include <mlir-c/Dialect/Func.h>
#include <mlir-c/Dialect/GPU.h>
#include <mlir-c/Dialect/LLVM.h>
#include <mlir-c/Dialect/Linalg.h>
#include <mlir-c/Dialect/MLProgram.h>
#include <mlir-c/Dialect/Math.h>
#include <mlir-c/Dialect/MemRef.h>
#include <mlir-c/Dialect/NVVM.h>
#include <mlir-c/Dialect/SCF.h>
#include <mlir-c/Dialect/SPIRV.h>
#include <mlir-c/Dialect/SparseTensor.h>
#include <mlir-c/Dialect/Tensor.h>
#include <mlir-c/Dialect/UB.h>
#include <mlir-c/Dialect/Vector.h>
#include <mlir/CAPI/IR.h>
#include <mlir/Pass/Pass.h>

namespace tallow {
namespace {

using mlir::LogicalResult;
using mlir::StringRef;

// A pass cannot load a dialect while it runs, so each loads all that any of them creates.
constexpr std::array created_dialects = {
    mlirGetDialectHandle__affine__,
    mlirGetDialectHandle__arith__,
    mlirGetDialectHandle__bufferization__,
    mlirGetDialectHandle__complex__,
    mlirGetDialectHandle__cf__,
    mlirGetDialectHandle__func__,
    mlirGetDialectHandle__gpu__,
    mlirGetDialectHandle__llvm__,
    mlirGetDialectHandle__linalg__,
    mlirGetDialectHandle__math__,
    mlirGetDialectHandle__memref__,
    mlirGetDialectHandle__ml_program__,
    mlirGetDialectHandle__nvvm__,
    mlirGetDialectHandle__scf__,
    mlirGetDialectHandle__spirv__,
    mlirGetDialectHandle__sparse_tensor__,
    mlirGetDialectHandle__tensor__,
    mlirGetDialectHandle__ub__,
    mlirGetDialectHandle__vector__,
};

class TablePass final : public mlir::Pass {
public:
  explicit TablePass(const ::PassInfo &info)
      : Pass(mlir::TypeID::getFromOpaquePointer(&info)), info(info) {
    for (const PassOption &option : info.options)
      if (option.name)
        options.emplace_back(*this, option.name, llvm::cl::desc(option.summary),
                             llvm::cl::init(StringRef(option.default_value).str()));
  }

  StringRef getName() const final { return info.name; }
  StringRef getArgument() const final { return info.name; }
  StringRef getDescription() const final { return info.summary; }
  bool canScheduleOn(mlir::RegisteredOperationName) const final { return true; }
  std::unique_ptr<Pass> clonePass() const final { return std::make_unique<TablePass>(info); }

  void getDependentDialects(mlir::DialectRegistry &registry) const final {
    register_dialects(registry);
    for (const auto handle : created_dialects)
      mlirDialectHandleInsertDialect(handle(), wrap(&registry));
  }

  void runOnOperation() final {
    std::array<const char *, MAX_PASS_OPTIONS> values = {};
    for (size_t i = 0; i < options.size(); i++)
      values[i] = options[i].c_str();
    if (!run_pass(&info, wrap(getOperation()), values.data()))
      signalPassFailure();
    if (info.only_reads)
      markAllAnalysesPreserved();
  }

private:
  const ::PassInfo &info;
  std::deque<Option<std::string>> options; // the pass holds their addresses
};

StringRef option_value(StringRef options, StringRef name) {
  for (const StringRef option : llvm::split(options, ' '))
    if (option.split('=').first == name)
      return option.split('=').second;
  return "";
}

// Replaces each "$name" in a step by that option's value, and adds the name to `known`.
std::string substitute_options(StringRef step, StringRef options,
                               llvm::SmallVectorImpl<StringRef> &known) {
  std::string text;
  for (; step.contains('$'); step = step.split('$').second.drop_front(known.back().size())) {
    known.push_back(
        step.split('$').second.take_while([](char c) { return llvm::isAlpha(c) || c == '-'; }));
    text += (step.split('$').first + option_value(options, known.back())).str();
  }
  return text + step.str();
}

LogicalResult build_pipeline(const PipelineInfo &info, mlir::OpPassManager &manager,
                             StringRef options,
                             llvm::function_ref<LogicalResult(const llvm::Twine &)> refuse) {
  llvm::SmallVector<StringRef> known;
  StringRef(info.ignored_options ? info.ignored_options : "").split(known, ' ');
  bool options_used = false;
  for (const char *const *step = info.steps; *step; step++) {
    std::string text = substitute_options(*step, options, known), problem;
    if (**step == '$') {
      const auto [flag, rest] = StringRef(text).split("? ");
      if (flag.equals_insensitive("false") || flag == "0")
        continue;
      if (!flag.empty() && !flag.equals_insensitive("true") && flag != "1")
        return refuse(StringRef(*step + 1).split('?').first + " must be true or false, not " +
                      flag);
      text = rest.str();
    }
    if (StringRef(text).ends_with("{}") || StringRef(text).ends_with("...}")) {
      text = StringRef(text).rtrim(".}").str() + options.str() + "}";
      options_used = true;
    }
    llvm::raw_string_ostream problems(problem);
    if (failed(mlir::parsePassPipeline(text, manager, problems)))
      return refuse(problem);
  }
  options_used |= llvm::all_of(llvm::split(options, ' '), [&](StringRef option) {
    return option.empty() || llvm::is_contained(known, option.split('=').first);
  });
  return options_used ? mlir::success()
                      : refuse(llvm::Twine(info.name) + " has no such option: " + options);
}

void register_pipeline(const PipelineInfo &info) {
  if (mlir::PassPipelineInfo::lookup(info.name))
    return;
  mlir::registerPassPipeline(
      info.name, info.summary,
      [&info](mlir::OpPassManager &manager, StringRef options, auto refuse) {
        return build_pipeline(info, manager, options, refuse);
      },
      [](auto show_options) { show_options(mlir::detail::PassOptions()); });
}

} // namespace

bool register_pass(const ::PassInfo &info) {
  if (mlir::PassInfo::lookup(info.name) || mlir::PassPipelineInfo::lookup(info.name))
    return false;
  mlir::registerPass([&info] { return std::make_unique<TablePass>(info); });
  return true;
}

void register_passes() {
  for (const auto *list = pass_lists; *list; list++)
    for (const auto *pass = *list; *pass; pass++)
      register_pass(**pass);
  for (const auto *list = pipeline_lists; *list; list++)
    for (const auto *pipeline = *list; *pipeline; pipeline++)
      register_pipeline(**pipeline);
}

} // namespace tallow
