// Defines the builtins in LLVM IR, so that generated code needs neither libgcc nor a recent libm.
#include "Target/LLVM/Builtins.h"
#include "Target/LLVM/Optimise.h"

#include <llvm-c/Core.h>
#include <llvm-c/IRReader.h>
#include <llvm-c/Object.h>
#include <string.h>

// Each rounds to the nearest, with ties to even. None computes with a subnormal f32, which the
// caller may have asked to be flushed.
static const char SOURCE[] =
    // The exponent's bias goes from 15 to 127. A subnormal counts in units of 2^-24.
    "define hidden float @__extendhfsf2(half %x) {\n"
    "  %narrow = bitcast half %x to i16\n"
    "  %bits = zext i16 %narrow to i32\n"
    "  %size = and i32 %bits, u0x7fff\n"
    "  %moved = shl i32 %size, 13\n"
    "  %normal = add i32 %moved, u0x38000000\n"
    "  %special = or i32 %moved, u0x7f800000\n"
    "  %units = sitofp i32 %size to float\n"
    "  %scaled = fmul float %units, 0x3E70000000000000\n"
    "  %subnormal = bitcast float %scaled to i32\n"
    "  %is_subnormal = icmp ult i32 %size, u0x400\n"
    "  %is_special = icmp uge i32 %size, u0x7c00\n"
    "  %finite = select i1 %is_subnormal, i32 %subnormal, i32 %normal\n"
    "  %magnitude = select i1 %is_special, i32 %special, i32 %finite\n"
    "  %low_sign = and i32 %bits, u0x8000\n"
    "  %sign = shl i32 %low_sign, 16\n"
    "  %wide = or i32 %magnitude, %sign\n"
    "  %y = bitcast i32 %wide to float\n"
    "  ret float %y\n"
    "}\n"
    // The last place of 0.5 is 2^-24, so adding that rounds what will be subnormal.
    "define hidden half @__truncsfhf2(float %x) {\n"
    "  %bits = bitcast float %x to i32\n"
    "  %size = and i32 %bits, u0x7fffffff\n"
    "  %kept = lshr i32 %size, 13\n"
    "  %odd = and i32 %kept, 1\n"
    "  %rebiased = sub i32 %size, u0x37fff001\n" // 112 in the exponent, less just under a half
    "  %carried = add i32 %rebiased, %odd\n"
    "  %rounded = lshr i32 %carried, 13\n"
    "  %normal = call i32 @llvm.umin(i32 %rounded, i32 u0x7c00)\n"
    "  %absolute = bitcast i32 %size to float\n"
    "  %sum = fadd float %absolute, 0.5\n"
    "  %sum_bits = bitcast float %sum to i32\n"
    "  %subnormal = sub i32 %sum_bits, u0x3f000000\n"
    "  %is_subnormal = icmp ult i32 %size, u0x38800000\n"
    "  %is_nan = icmp ugt i32 %size, u0x7f800000\n"
    "  %number = select i1 %is_subnormal, i32 %subnormal, i32 %normal\n"
    "  %magnitude = select i1 %is_nan, i32 u0x7e00, i32 %number\n"
    "  %high = lshr i32 %bits, 16\n"
    "  %sign = and i32 %high, u0x8000\n"
    "  %wide = or i32 %magnitude, %sign\n"
    "  %narrow = trunc i32 %wide to i16\n"
    "  %y = bitcast i16 %narrow to half\n"
    "  ret half %y\n"
    "}\n"
    "define hidden bfloat @__truncsfbf2(float %x) {\n"
    "  %bits = bitcast float %x to i32\n"
    "  %kept = lshr i32 %bits, 16\n"
    "  %odd = and i32 %kept, 1\n"
    "  %raised = add i32 %bits, u0x7fff\n"
    "  %carried = add i32 %raised, %odd\n"
    "  %rounded = lshr i32 %carried, 16\n"
    "  %quiet = or i32 %kept, u0x40\n"
    "  %is_nan = fcmp uno float %x, %x\n"
    "  %wide = select i1 %is_nan, i32 %quiet, i32 %rounded\n"
    "  %narrow = trunc i32 %wide to i16\n"
    "  %y = bitcast i16 %narrow to bfloat\n"
    "  ret bfloat %y\n"
    "}\n"
    // Rounding to odd first makes two roundings give what one would.
    "define internal float @round_to_odd(double %x) {\n"
    "  %near = fptrunc double %x to float\n"
    "  %back = fpext float %near to double\n"
    "  %before = call double @llvm.fabs(double %x)\n"
    "  %after = call double @llvm.fabs(double %back)\n"
    "  %grew = fcmp ogt double %after, %before\n"
    "  %is_inexact = fcmp one double %after, %before\n"
    "  %bits = bitcast float %near to i32\n"
    "  %step = zext i1 %grew to i32\n"
    "  %cut = sub i32 %bits, %step\n"
    "  %sticky = zext i1 %is_inexact to i32\n"
    "  %odd = or i32 %cut, %sticky\n"
    "  %y = bitcast i32 %odd to float\n"
    "  ret float %y\n"
    "}\n"
    "define hidden half @__truncdfhf2(double %x) {\n"
    "  %odd = call float @round_to_odd(double %x)\n"
    "  %y = call half @__truncsfhf2(float %odd)\n"
    "  ret half %y\n"
    "}\n"
    "define hidden bfloat @__truncdfbf2(double %x) {\n"
    "  %odd = call float @round_to_odd(double %x)\n"
    "  %y = call bfloat @__truncsfbf2(float %odd)\n"
    "  ret bfloat %y\n"
    "}\n"
    // Strength reduction widens the division that finds a reciprocal, whose operands still fit in
    // 64 bits. LLVM writes out a division that is wider than any that libgcc has.
    "define hidden i128 @__udivti3(i128 %x, i128 %y) {\n"
    "  %either = or i128 %x, %y\n"
    "  %fits = icmp ule i128 %either, 18446744073709551615\n"
    "  br i1 %fits, label %narrow, label %wide\n"
    "narrow:\n"
    "  %x64 = trunc i128 %x to i64\n"
    "  %y64 = trunc i128 %y to i64\n"
    "  %q64 = udiv i64 %x64, %y64\n"
    "  %small = zext i64 %q64 to i128\n"
    "  ret i128 %small\n"
    "wide:\n"
    "  %x129 = zext i128 %x to i129\n"
    "  %y129 = zext i128 %y to i129\n"
    "  %q129 = udiv i129 %x129, %y129\n"
    "  %large = trunc i129 %q129 to i128\n"
    "  ret i128 %large\n"
    "}\n"
    "define hidden i128 @__umodti3(i128 %x, i128 %y) {\n"
    "  %quotient = call i128 @__udivti3(i128 %x, i128 %y)\n"
    "  %whole = mul i128 %quotient, %y\n"
    "  %rest = sub i128 %x, %whole\n"
    "  ret i128 %rest\n"
    "}\n"
    // glibc has these two only from 2.25. All generated code assumes the default rounding mode.
    "define hidden float @roundevenf(float %x) {\n"
    "  %y = call float @llvm.rint(float %x)\n"
    "  ret float %y\n"
    "}\n"
    "define hidden double @roundeven(double %x) {\n"
    "  %y = call double @llvm.rint(double %x)\n"
    "  ret double %y\n"
    "}\n";

static _Noreturn void fail_with(Builder *b, const char *path, char *message) {
  const char *copy = format(b, "%s", message);
  LLVMDisposeMessage(message);
  fail(b, "cannot add the builtins to %s: %s", path, copy);
}

bool needs_builtins(Builder *b, LLVMContextRef context, const char *object) {
  LLVMMemoryBufferRef file = NULL;
  char *error = NULL;
  if (LLVMCreateMemoryBufferWithContentsOfFile(object, &file, &error))
    fail_with(b, object, error);
  LLVMBinaryRef binary = LLVMCreateBinary(file, context, &error);
  if (!binary) {
    LLVMDisposeMemoryBuffer(file);
    fail_with(b, object, error);
  }
  bool needs = false;
  LLVMSymbolIteratorRef symbol = LLVMObjectFileCopySymbolIterator(binary);
  for (; !needs && !LLVMObjectFileIsSymbolIteratorAtEnd(binary, symbol);
       LLVMMoveToNextSymbol(symbol))
    needs = strstr(SOURCE, format(b, " @%s(", LLVMGetSymbolName(symbol))) != NULL;
  LLVMDisposeSymbolIterator(symbol);
  LLVMDisposeBinary(binary);
  LLVMDisposeMemoryBuffer(file);
  return needs;
}

void write_builtins(Builder *b, LLVMContextRef context, LLVMTargetMachineRef machine,
                    const char *path) {
  LLVMMemoryBufferRef text =
      LLVMCreateMemoryBufferWithMemoryRange(SOURCE, strlen(SOURCE), "builtins", true);
  LLVMModuleRef module = NULL;
  char *error = NULL;
  bool has_failed = LLVMParseIRInContext2(context, text, &module, &error);
  LLVMDisposeMemoryBuffer(text);
  if (has_failed)
    fail_with(b, path, error);
  optimise(b, module, machine, "verify");
  if (LLVMTargetMachineEmitToFile(machine, module, path, LLVMObjectFile, &error))
    fail_with(b, path, error);
}
