// Registers each row of the C op tables as an MLIR op whose hooks call back into C.
#include "Shim/Dialect.h"
#include "Shim/Internal.h"

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/CAPI/IR.h>
#include <mlir/CAPI/Rewrite.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/IR/PatternMatch.h>
#include <mlir/Interfaces/SideEffectInterfaces.h>

using namespace mlir;

namespace tallow {
namespace {

// An op's own attributes, in the order of its row.
struct Slots {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Slots)
  std::array<Attribute, MAX_OP_ATTRIBUTES> at;
};

Slots &slots_of(Operation *op) { return *op->getPropertiesStorage().as<Slots *>(); }

struct Effects : MemoryEffectOpInterface::FallbackModel<Effects> {
  void getEffects(Operation *op, SmallVectorImpl<MemoryEffects::EffectInstance> &list) const {
    const unsigned effects = torch_op_effects(wrap(op));
    if (effects & EFFECT_READ)
      list.emplace_back(MemoryEffects::Read::get());
    if (effects & EFFECT_WRITE)
      list.emplace_back(MemoryEffects::Write::get());
    if (effects & EFFECT_ALLOCATE)
      for (const OpResult result : op->getResults())
        list.emplace_back(MemoryEffects::Allocate::get(), result);
  }
};

struct Names : OpAsmOpInterface::FallbackModel<Names> {
  void getAsmResultNames(Operation *op, OpAsmSetValueNameFn set_name) const {
    std::array<char, 64> name = {};
    name_torch_result(wrap(op), name.data(), name.size());
    if (name[0])
      set_name(op->getResult(0), name.data());
  }
  void getAsmBlockArgumentNames(Operation *, Region &, OpAsmSetValueNameFn) const {}
  void getAsmBlockNames(Operation *, OpAsmSetBlockNameFn) const {}
  static StringRef getDefaultDialect() { return ""; }
};

// The layout is the one that ODS gives, so torch-mlir's bytecode can be read.
struct Bytecode : BytecodeOpInterface::FallbackModel<Bytecode> {
  static LogicalResult readProperties(DialectBytecodeReader &reader, OperationState &state) {
    Slots &slots = state.getOrAddProperties<Slots>();
    for (size_t i = 0; i < state.name.getAttributeNames().size(); i++)
      if (failed(reader.readAttribute(slots.at[i])))
        return failure();
    return success();
  }
  void writeProperties(Operation *op, DialectBytecodeWriter &writer) const {
    for (size_t i = 0; i < op->getName().getAttributeNames().size(); i++)
      writer.writeAttribute(slots_of(op).at[i]);
  }
};

struct Simplify : RewritePattern {
  Simplify(StringRef name, MLIRContext *context) : RewritePattern(name, 1, context) {}
  LogicalResult matchAndRewrite(Operation *op, PatternRewriter &rewriter) const final {
    return success(simplify_torch_op(wrap(op), wrap(static_cast<RewriterBase *>(&rewriter))));
  }
};

class TableOp final : public OperationName::Impl {
public:
  TableOp(const OpInfo &info, Dialect &dialect, TypeID id)
      : Impl(info.name, &dialect, id, {}), info(info) {
    if (!(info.traits & TRAIT_CONTROL_FLOW))
      interfaceMap.insertModels<Effects>();
    if (info.traits & TRAIT_CONSTANT)
      interfaceMap.insertModels<Names>();
    if (info.attributes[0])
      interfaceMap.insertModels<Bytecode>();
  }

  bool hasTrait(TypeID trait) final {
    if (trait == TypeID::get<OpTrait::ConstantLike>())
      return info.traits & TRAIT_CONSTANT;
    if (trait == TypeID::get<OpTrait::IsTerminator>())
      return info.traits & TRAIT_TERMINATOR;
    return (info.traits & TRAIT_CONTROL_FLOW) &&
           (trait == TypeID::get<OpTrait::HasRecursiveMemoryEffects>() ||
            trait == TypeID::get<OpTrait::SingleBlock>());
  }

  LogicalResult verifyInvariants(Operation *op) final {
    return success(succeeded(OpTrait::impl::verifyZeroSuccessors(op)) && verify_torch_op(wrap(op)));
  }
  LogicalResult verifyRegionInvariants(Operation *) final { return success(); }

  LogicalResult foldHook(Operation *op, ArrayRef<Attribute> operands,
                         SmallVectorImpl<OpFoldResult> &results) final {
    SmallVector<MlirAttribute> constants;
    for (const Attribute operand : operands)
      constants.push_back(wrap(operand));
    SmallVector<Folded, 2> folded(op->getNumResults());
    if (folded.empty() || !fold_torch_op(wrap(op), constants.data(), folded.data()))
      return failure();
    for (const Folded &result : folded)
      results.push_back(result.value.ptr ? OpFoldResult(unwrap(result.value))
                                         : OpFoldResult(unwrap(result.constant)));
    return success();
  }

  void getCanonicalizationPatterns(RewritePatternSet &patterns, MLIRContext *context) final {
    if (info.traits & TRAIT_SIMPLIFIES)
      patterns.add<Simplify>(info.name, context);
  }

  OperationName::ParseAssemblyFn getParseAssemblyFn() final {
    return [this](OpAsmParser &parser, OperationState &state) -> ParseResult {
      if (!info.syntax)
        return parser.emitError(parser.getNameLoc(), "has only the generic form");
      return parse_op(info.syntax, parser, state);
    };
  }

  void printAssembly(Operation *op, OpAsmPrinter &printer, StringRef) final {
    if (!info.syntax)
      return printer.printGenericOp(op);
    printer << info.name;
    print_op(info.syntax, printer, op);
  }

  std::optional<Attribute> getInherentAttr(Operation *op, StringRef key) final {
    const Attribute *slot = find_slot(op, key);
    return slot ? std::optional(*slot) : std::nullopt;
  }
  void setInherentAttr(Operation *op, StringAttr key, Attribute value) final {
    if (Attribute *slot = find_slot(op, key))
      *slot = value;
  }
  void populateInherentAttrs(Operation *op, NamedAttrList &attrs) final {
    for (const auto [i, key] : llvm::enumerate(attributeNames))
      if (const Attribute value = slots_of(op).at[i])
        attrs.append(key, value);
  }

  Attribute getPropertiesAsAttr(Operation *op) final {
    NamedAttrList attrs;
    populateInherentAttrs(op, attrs);
    return attrs.empty() ? Attribute() : attrs.getDictionary(op->getContext());
  }
  LogicalResult setPropertiesFromAttr(OperationName, OpaqueProperties storage, Attribute attr,
                                      function_ref<InFlightDiagnostic()> error) final {
    const auto attrs = dyn_cast<DictionaryAttr>(attr);
    if (!attrs)
      return error() << "properties must be a dictionary";
    for (const auto [i, key] : llvm::enumerate(attributeNames))
      storage.as<Slots *>()->at[i] = attrs.get(key);
    return success();
  }

  // MLIR calls the hooks below with null storage for an op that has no attributes.
  int getOpPropertyByteSize() final { return attributeNames.empty() ? 0 : sizeof(Slots); }
  void initProperties(OperationName, OpaqueProperties storage, OpaqueProperties from) final {
    if (storage)
      new (storage.as<Slots *>()) Slots(from ? *from.as<Slots *>() : Slots());
  }
  void copyProperties(OpaqueProperties to, OpaqueProperties from) final {
    if (to)
      *to.as<Slots *>() = *from.as<Slots *>();
  }
  bool compareProperties(OpaqueProperties x, OpaqueProperties y) final {
    return !x || x.as<Slots *>()->at == y.as<Slots *>()->at;
  }
  llvm::hash_code hashProperties(OpaqueProperties storage) final {
    return storage ? llvm::hash_combine_range(storage.as<Slots *>()->at) : llvm::hash_code(0);
  }

  void deleteProperties(OpaqueProperties) final {}
  void populateDefaultProperties(OperationName, OpaqueProperties) final {}
  void populateDefaultAttrs(const OperationName &, NamedAttrList &) final {}
  LogicalResult verifyInherentAttrs(OperationName, NamedAttrList &,
                                    function_ref<InFlightDiagnostic()>) final {
    return success();
  }

private:
  Attribute *find_slot(Operation *op, StringRef wanted) const {
    for (const auto [i, key] : llvm::enumerate(attributeNames))
      if (key == wanted)
        return &slots_of(op).at[i];
    return nullptr;
  }

  OpInfo info;
};

} // namespace

void register_ops(Dialect &dialect, TypeIDAllocator &ids) {
  OpInfo info;
  for (int index = 0; describe_torch_op(index, &info); index++) {
    if (StringRef(info.name).split('.').first != dialect.getNamespace())
      continue;
    SmallVector<StringRef> attributes;
    for (const char *attribute : info.attributes)
      if (attribute)
        attributes.push_back(attribute);
    RegisteredOperationName::insert(std::make_unique<TableOp>(info, dialect, ids.allocate()),
                                    attributes);
  }
}

} // namespace tallow
