// Loop strength reduction takes each address apart into all of its terms, and builds it anew. A
// frozen value is one term to it.
#include "Target/LLVM/Freeze.h"

#include <llvm-c/Core.h>
#include <stdbool.h>

static bool has_constant_operand(LLVMValueRef x) { return LLVMIsConstant(LLVMGetOperand(x, 1)); }

static bool is_arithmetic(LLVMValueRef x) {
  LLVMOpcode opcode = LLVMGetInstructionOpcode(x);
  return (opcode == LLVMAdd || opcode == LLVMSub || opcode == LLVMMul || opcode == LLVMShl ||
          opcode == LLVMOr || opcode == LLVMGetElementPtr) &&
         LLVMGetNumOperands(x) == 2 && LLVMGetTypeKind(LLVMTypeOf(x)) != LLVMVectorTypeKind;
}

// Whether another block uses it, perhaps with constants added or multiplied in. Those stay in
// sight, so that addresses which lie a constant apart still share a register.
static bool leaves_block(LLVMValueRef x) {
  for (LLVMUseRef use = LLVMGetFirstUse(x); use; use = LLVMGetNextUse(use)) {
    LLVMValueRef user = LLVMGetUser(use);
    if (LLVMIsAPHINode(user))
      continue;
    if (LLVMGetInstructionParent(user) != LLVMGetInstructionParent(x) ||
        (is_arithmetic(user) && has_constant_operand(user) && leaves_block(user)))
      return true;
  }
  return false;
}

// A division might trap, so an address that holds one would be left in the innermost loop. And the
// search for the best form of an address takes a time that is exponential in its invariant terms.
static bool should_freeze(LLVMValueRef x) {
  LLVMOpcode opcode = LLVMGetInstructionOpcode(x);
  if (opcode == LLVMUDiv || opcode == LLVMURem)
    return !has_constant_operand(x);
  return is_arithmetic(x) && !has_constant_operand(x) && leaves_block(x);
}

static void freeze_in_block(LLVMBuilderRef builder, LLVMBasicBlockRef block) {
  for (LLVMValueRef x = LLVMGetFirstInstruction(block); x; x = LLVMGetNextInstruction(x)) {
    if (!should_freeze(x))
      continue;
    LLVMPositionBuilderBefore(builder, LLVMGetNextInstruction(x));
    LLVMValueRef frozen = LLVMBuildFreeze(builder, x, "");
    LLVMReplaceAllUsesWith(x, frozen);
    LLVMSetOperand(frozen, 0, x);
  }
}

void freeze_invariants(LLVMModuleRef module) {
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(LLVMGetModuleContext(module));
  for (LLVMValueRef f = LLVMGetFirstFunction(module); f; f = LLVMGetNextFunction(f))
    for (LLVMBasicBlockRef at = LLVMGetFirstBasicBlock(f); at; at = LLVMGetNextBasicBlock(at))
      freeze_in_block(builder, at);
  LLVMDisposeBuilder(builder);
}
