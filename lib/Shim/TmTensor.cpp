// torch-mlir's tm_tensor dialect, as far as reading and writing its text. The ops stay opaque:
// Transforms/Input/TmTensor.c checks them as it lowers them.
//
//   tm_tensor.scan dimension(1) inclusive(true) {attrs} ins(%x : T) outs(%y, %z : T, U) {...} -> T,
//   U
#include "Shim/Internal.h"

#include <llvm/ADT/StringExtras.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Transforms/InliningUtils.h>

using namespace mlir;

namespace tallow {
namespace {

constexpr StringLiteral segments_name = "operandSegmentSizes";
constexpr StringLiteral yield_name = "tm_tensor.yield";
constexpr StringLiteral keyword_attributes[] = {"dimension", "inclusive", "unique_indices"};

ParseResult parse_typed_operands(OpAsmParser &parser, OperationState &state) {
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> types;
  const SMLoc where = parser.getCurrentLocation();
  return failure(parser.parseOperandList(operands) || parser.parseOptionalColonTypeList(types) ||
                 parser.resolveOperands(operands, types, where, state.operands));
}

ParseResult parse_group(OpAsmParser &parser, OperationState &state) {
  return failure(parser.parseLParen() || parse_typed_operands(parser, state) ||
                 parser.parseRParen());
}

ParseResult parse_structured(OpAsmParser &parser, OperationState &state) {
  if (parser.parseOptionalAttrDict(state.attributes))
    return failure();
  for (const StringRef name : keyword_attributes)
    if (Attribute value;
        succeeded(parser.parseOptionalKeyword(name)) &&
        (parser.parseLParen() || parser.parseAttribute(value, name, state.attributes) ||
         parser.parseRParen()))
      return failure();
  if (parser.parseOptionalAttrDict(state.attributes) ||
      (succeeded(parser.parseOptionalKeyword("ins")) && parse_group(parser, state)))
    return failure();
  const int inputs = int(state.operands.size());
  if (parser.parseKeyword("outs") || parse_group(parser, state))
    return failure();
  state.attributes.set(segments_name, parser.getBuilder().getDenseI32ArrayAttr(
                                          {inputs, int(state.operands.size()) - inputs}));
  if (state.name.getStringRef() != "tm_tensor.attention" && parser.parseRegion(*state.addRegion()))
    return failure();
  return failure(succeeded(parser.parseOptionalArrow()) && parser.parseTypeList(state.types));
}

struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final { return true; }
};

// Its ops print in the generic form, which torch-mlir reads too.
struct TmTensorDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TmTensorDialect)
  static StringRef getDialectNamespace() { return "tm_tensor"; }

  explicit TmTensorDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<TmTensorDialect>()) {
    allowUnknownOperations();
    addInterfaces<Inliner>();
  }

  std::optional<ParseOpHook> getParseOperationHook(StringRef name) const final {
    return ParseOpHook(name == yield_name ? parse_typed_operands : parse_structured);
  }
};

} // namespace

void register_tm_tensor(DialectRegistry &registry) {
  if (!registry.getDialectAllocator(TmTensorDialect::getDialectNamespace()))
    registry.insert<TmTensorDialect>();
}

} // namespace tallow
