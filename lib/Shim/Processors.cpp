// Looks a CPU up in LLVM's tables.
#include "Shim/Processors.h"

#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>

bool processor_has_features(const char *triple, const char *name, const char *features) {
  const llvm::Triple parsed(triple);
  std::string error;
  const llvm::Target *target = llvm::TargetRegistry::lookupTarget(parsed, error);
  // LLVM prints a warning if it is asked for a name that it lacks.
  std::unique_ptr<llvm::MCSubtargetInfo> info(target->createMCSubtargetInfo(parsed, "", ""));
  if (!info->isCPUStringValid(name))
    return false;
  info->setDefaultFeatures(name, name, "");
  return info->checkFeatures(features);
}
