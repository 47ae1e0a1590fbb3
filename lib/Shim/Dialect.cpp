// Defines the torch, torch_c and tallow dialects, and the one class behind every torch type.
#include "Shim/Dialect.h"
#include "Shim/Internal.h"

#include <mlir/CAPI/IR.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/DialectImplementation.h>
#include <mlir/Transforms/InliningUtils.h>

using namespace mlir;

namespace tallow {
namespace {

constexpr int max_type_nesting = 32;

ArrayRef<int64_t> sizes_of(const TypeParts &parts) { return {parts.sizes, size_t(parts.rank)}; }

ArrayRef<MlirType> contained_in(const TypeParts &parts) {
  return {parts.contained, size_t(parts.contained_count)};
}

struct TorchTypeStorage : TypeStorage {
  using KeyTy = TypeParts;

  explicit TorchTypeStorage(const TypeParts &parts) : parts(parts) {}

  static auto identity(const TypeParts &parts) {
    const ArrayRef<char> contained(reinterpret_cast<const char *>(parts.contained),
                                   parts.contained_count * sizeof(MlirType));
    return std::tuple(parts.kind, parts.ranked, sizes_of(parts), parts.dtype, contained,
                      parts.encoding.ptr);
  }
  bool operator==(const TypeParts &other) const { return identity(parts) == identity(other); }
  static llvm::hash_code hashKey(const TypeParts &key) { return llvm::hash_value(identity(key)); }

  static TorchTypeStorage *construct(TypeStorageAllocator &allocator, TypeParts key) {
    key.sizes = allocator.copyInto(sizes_of(key)).data();
    key.contained = allocator.copyInto(contained_in(key)).data();
    return new (allocator.allocate<TorchTypeStorage>()) TorchTypeStorage(key);
  }

  TypeParts parts;
};

struct TorchType : Type::TypeBase<TorchType, Type, TorchTypeStorage> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TorchType)
  using Base::Base;
  static constexpr StringLiteral name = "torch.type";
  const TypeParts &parts() const { return getImpl()->parts; }
};

ParseResult parse_sizes(AsmParser &parser, SmallVectorImpl<int64_t> &sizes) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&]() -> ParseResult {
    int64_t &size = sizes.emplace_back(ShapedType::kDynamic);
    const SMLoc where = parser.getCurrentLocation();
    if (succeeded(parser.parseOptionalQuestion()))
      return success();
    if (parser.parseInteger(size))
      return failure();
    return size < 0 ? parser.emitError(where, "a size must be '?' or at least 0") : success();
  });
}

// Parses what follows the `<` of `vtensor<[2,?],f32,#encoding>`.
ParseResult parse_tensor(AsmParser &parser, TypeParts &parts, SmallVectorImpl<int64_t> &sizes) {
  parts.ranked = failed(parser.parseOptionalStar());
  if ((parts.ranked && parse_sizes(parser, sizes)) || parser.parseComma())
    return failure();
  const SMLoc where = parser.getCurrentLocation();
  Type element;
  if (failed(parser.parseOptionalKeyword("unk")) && parser.parseType(element))
    return failure();
  if (const char *problem = read_dtype(wrap(element), &parts.dtype))
    return parser.emitError(where) << element << " is not a dtype: " << problem;
  Attribute encoding;
  if (succeeded(parser.parseOptionalComma()) && parser.parseAttribute(encoding))
    return failure();
  parts.encoding = wrap(encoding);
  return parser.parseGreater();
}

Type parse_type(AsmParser &parser, int depth) {
  const SMLoc where = parser.getCurrentLocation();
  const auto refuse = [&](const Twine &why) { return parser.emitError(where, why), Type(); };
  if (depth > max_type_nesting)
    return refuse("types nest more than " + Twine(max_type_nesting) + " deep");
  StringRef mnemonic;
  if (parser.parseKeyword(&mnemonic))
    return {};
  TypeParts parts = {1};
  while (torch_types[parts.kind].mnemonic && mnemonic != torch_types[parts.kind].mnemonic)
    parts.kind++;
  const TypeInfo &info = torch_types[parts.kind];
  if (!info.mnemonic)
    return refuse("unknown torch type '" + mnemonic + "'");

  SmallVector<int64_t> sizes;
  SmallVector<MlirType> contained;
  if (info.form == FORM_TENSOR) {
    read_dtype({}, &parts.dtype);
    if (succeeded(parser.parseOptionalLess()) && parse_tensor(parser, parts, sizes))
      return {};
  } else if (info.form == FORM_CONTAINER) {
    if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, [&] {
          return success(contained.emplace_back(wrap(parse_type(parser, depth + 1))).ptr);
        }))
      return {};
    if (info.arity && contained.size() != size_t(info.arity))
      return refuse(mnemonic + " takes " + Twine(info.arity) + " type(s), not " +
                    Twine(contained.size()));
  }
  parts.sizes = sizes.data();
  parts.rank = int(sizes.size());
  parts.contained = contained.data();
  parts.contained_count = int(contained.size());
  return TorchType::get(parser.getContext(), parts);
}

void print_tensor(AsmPrinter &printer, const TypeParts &parts, Type element) {
  if (!parts.ranked && !element && !parts.encoding.ptr)
    return;
  printer << (parts.ranked ? "<[" : "<*");
  llvm::interleave(
      sizes_of(parts), printer,
      [&](int64_t size) { ShapedType::isDynamic(size) ? printer << '?' : printer << size; }, ",");
  printer << (parts.ranked ? "]," : ",");
  element ? printer << element : printer << "unk";
  if (parts.encoding.ptr)
    printer << ',' << unwrap(parts.encoding);
  printer << '>';
}

void print_type(AsmPrinter &printer, MlirType type) {
  const TypeParts &parts = *parts_of_type(type);
  const TypeInfo &info = torch_types[parts.kind];
  printer << info.mnemonic;
  if (info.form == FORM_TENSOR)
    print_tensor(printer, parts, unwrap(dtype_element(mlirTypeGetContext(type), parts.dtype)));
  if (info.form == FORM_CONTAINER) {
    printer << '<';
    llvm::interleaveComma(contained_in(parts), printer,
                          [&](MlirType inner) { print_type(printer, inner); });
    printer << '>';
  }
}

struct Inliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;
  bool isLegalToInline(Region *, Region *, bool, IRMapping &) const final { return true; }
  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final { return true; }
};

// A dialect whose ops are rows of the C tables.
class TableDialect : public Dialect {
protected:
  TableDialect(StringRef name, MLIRContext *context, TypeID id) : Dialect(name, context, id) {
    addInterfaces<Inliner>();
    register_ops(*this, op_ids);
  }

private:
  TypeIDAllocator op_ids;
};

struct TorchDialect : TableDialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TorchDialect)
  static StringRef getDialectNamespace() { return "torch"; }

  explicit TorchDialect(MLIRContext *context)
      : TableDialect(getDialectNamespace(), context, TypeID::get<TorchDialect>()) {
    addTypes<TorchType>();
  }

  Type parseType(DialectAsmParser &parser) const final { return parse_type(parser, 0); }
  void printType(Type type, DialectAsmPrinter &printer) const final {
    print_type(printer, wrap(type));
  }

  Operation *materializeConstant(OpBuilder &builder, Attribute value, Type type,
                                 Location loc) final {
    const char *name = constant_op_for(wrap(type));
    if (!name)
      return nullptr;
    OperationState state(loc, name);
    state.addTypes(type);
    for (const StringAttr attribute : state.name.getAttributeNames())
      state.addAttribute(attribute, value);
    return builder.create(state);
  }
};

struct TorchCastDialect : TableDialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TorchCastDialect)
  static StringRef getDialectNamespace() { return "torch_c"; }

  explicit TorchCastDialect(MLIRContext *context)
      : TableDialect(getDialectNamespace(), context, TypeID::get<TorchCastDialect>()) {
    context->getOrLoadDialect<TorchDialect>();
  }
};

struct TallowDialect : Dialect {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TallowDialect)
  static StringRef getDialectNamespace() { return "tallow"; }

  explicit TallowDialect(MLIRContext *context)
      : Dialect(getDialectNamespace(), context, TypeID::get<TallowDialect>()) {}

  static LogicalResult verify(Operation *op, AttributePlace place, unsigned position,
                              NamedAttribute attribute) {
    return success(verify_tallow_attribute(
        {wrap(op), place, int(position), attribute.getName().data(), wrap(attribute.getValue())}));
  }
  LogicalResult verifyOperationAttribute(Operation *op, NamedAttribute attribute) final {
    return verify(op, ON_OP, 0, attribute);
  }
  LogicalResult verifyRegionArgAttribute(Operation *op, unsigned, unsigned position,
                                         NamedAttribute attribute) final {
    return verify(op, ON_ARGUMENT, position, attribute);
  }
  LogicalResult verifyRegionResultAttribute(Operation *op, unsigned, unsigned position,
                                            NamedAttribute attribute) final {
    return verify(op, ON_RESULT, position, attribute);
  }
};

} // namespace

void register_dialects(DialectRegistry &registry) {
  if (!registry.getDialectAllocator(TorchDialect::getDialectNamespace()))
    registry.insert<TorchDialect, TorchCastDialect, TallowDialect>();
  register_tm_tensor(registry);
}

} // namespace tallow

MlirType type_from_parts(MlirContext context, TypeParts parts) {
  const Type type = tallow::TorchType::get(unwrap(context), parts);
  return wrap(type);
}

const TypeParts *parts_of_type(MlirType type) {
  const auto torch_type = dyn_cast_if_present<tallow::TorchType>(unwrap(type));
  return torch_type ? &torch_type.parts() : nullptr;
}
