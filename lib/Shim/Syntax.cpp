// Parses and prints an op by the syntax string in its row.
//
//   $operand  $operands   one operand, or any number; `<!torch.int>` after either fixes the type
//   $types  $results      the types of the operands whose type is still open, and of the results
//   $signature            `$types -> $results`, less the arrow if either side is empty
//   $function             `($types) -> $results`
//   $yielded              `$operands : $types`, or nothing; `<...>` is text to print ahead of it
//   $result<type>         no text: the op has one result, of this type
//   $twin                 no text: the open operand has the result's twin tensor type
//   $region  $regions     one region, or any number
//   $int<name>  $float<name>  $bool<name>  $string<name>  $map<name>  $attr<name>
//                         the attribute of that name
//   $attrs                the other attributes, if there are any
//   $refused<reason>      an error, for an op that is known only in order to say why
#include "Shim/Dialect.h"
#include "Shim/Internal.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/ADT/StringSwitch.h>
#include <mlir/AsmParser/AsmParser.h>
#include <mlir/CAPI/IR.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/OpImplementation.h>

using namespace mlir;

namespace tallow {
namespace {

// One piece of a syntax string: a directive with its argument, or else literal text.
struct Piece {
  StringRef directive, text;
};

bool is_word_character(char c) { return llvm::isAlpha(c) || c == '_'; }

Piece take_piece(StringRef &syntax) {
  const bool is_directive = syntax.consume_front("$");
  StringRef word = syntax.take_while(is_word_character);
  if (word.empty())
    word = syntax.take_front(syntax.starts_with("->") ? 2 : 1);
  syntax = syntax.drop_front(word.size());
  if (!is_directive)
    return {"", word};
  StringRef argument;
  if (syntax.consume_front("<"))
    std::tie(argument, syntax) = syntax.split('>');
  return {word, argument};
}

class Reader {
public:
  Reader(OpAsmParser &parser, OperationState &state) : parser(parser), state(state) {}

  ParseResult read(Piece piece) {
    const auto step = llvm::StringSwitch<ParseResult (Reader::*)(StringRef)>(piece.directive)
                          .Case("operand", &Reader::operand)
                          .Case("operands", &Reader::operand_list)
                          .Case("types", &Reader::types)
                          .Case("results", &Reader::results)
                          .Case("signature", &Reader::signature)
                          .Case("function", &Reader::function)
                          .Case("yielded", &Reader::yielded)
                          .Case("result", &Reader::result)
                          .Case("twin", &Reader::twin)
                          .Case("region", &Reader::region)
                          .Case("regions", &Reader::regions)
                          .Case("int", &Reader::int_attribute)
                          .Case("float", &Reader::float_attribute)
                          .Case("bool", &Reader::bool_attribute)
                          .Case("string", &Reader::string_attribute)
                          .Cases({"map", "attr"}, &Reader::any_attribute)
                          .Case("attrs", &Reader::other_attributes)
                          .Case("refused", &Reader::refuse)
                          .Default(&Reader::literal);
    return (this->*step)(piece.text);
  }

  ParseResult finish() {
    return parser.resolveOperands(operands, operand_types, parser.getNameLoc(), state.operands);
  }

private:
  ParseResult literal(StringRef text) {
    if (text == " ")
      return success();
    const auto punctuation = llvm::StringSwitch<ParseResult (AsmParser::*)()>(text)
                                 .Case("(", &AsmParser::parseLParen)
                                 .Case(")", &AsmParser::parseRParen)
                                 .Case("[", &AsmParser::parseLSquare)
                                 .Case("]", &AsmParser::parseRSquare)
                                 .Case("{", &AsmParser::parseLBrace)
                                 .Case("}", &AsmParser::parseRBrace)
                                 .Case(",", &AsmParser::parseComma)
                                 .Case(":", &AsmParser::parseColon)
                                 .Case("=", &AsmParser::parseEqual)
                                 .Case("->", &AsmParser::parseArrow)
                                 .Default(nullptr);
    return punctuation ? (parser.*punctuation)() : parser.parseKeyword(text);
  }

  Type fixed_type(StringRef text) {
    return text.empty() ? Type() : parseType(text, parser.getContext());
  }

  ParseResult operand(StringRef type) {
    operand_types.push_back(fixed_type(type));
    return parser.parseOperand(operands.emplace_back());
  }

  ParseResult operand_list(StringRef type) {
    SmallVector<OpAsmParser::UnresolvedOperand> list;
    if (parser.parseOperandList(list))
      return failure();
    operands.append(list);
    operand_types.resize(operands.size(), fixed_type(type));
    return success();
  }

  size_t open_count() const { return llvm::count(operand_types, Type()); }

  ParseResult close_operands(ArrayRef<Type> given) {
    if (given.size() != open_count())
      return parser.emitError(parser.getNameLoc())
             << "has " << open_count() << " operand(s) but " << given.size() << " operand type(s)";
    for (Type &type : operand_types)
      if (!type)
        type = given.consume_front();
    return success();
  }

  ParseResult types(StringRef) {
    SmallVector<Type> given;
    return failure((open_count() && parser.parseTypeList(given)) || close_operands(given));
  }

  ParseResult results(StringRef) {
    Type first;
    const OptionalParseResult parsed = parser.parseOptionalType(first);
    if (!parsed.has_value() || failed(*parsed))
      return success(!parsed.has_value());
    state.addTypes(first);
    return failure(succeeded(parser.parseOptionalComma()) && parser.parseTypeList(state.types));
  }

  ParseResult signature(StringRef) {
    if (!open_count())
      return results("");
    return failure(types("") ||
                   (succeeded(parser.parseOptionalArrow()) && parser.parseTypeList(state.types)));
  }

  ParseResult function(StringRef) {
    FunctionType type;
    if (parser.parseType(type))
      return failure();
    state.addTypes(type.getResults());
    return close_operands(type.getInputs());
  }

  ParseResult yielded(StringRef) {
    return failure(operand_list("") || (open_count() && (parser.parseColon() || types(""))));
  }

  ParseResult result(StringRef type) {
    state.addTypes(fixed_type(type));
    return success();
  }

  ParseResult twin(StringRef) {
    if (state.types.size() != 1)
      return parser.emitError(parser.getNameLoc(), "expects one result type");
    return close_operands(unwrap(twin_tensor_type(wrap(state.types[0]))));
  }

  ParseResult refuse(StringRef reason) { return parser.emitError(parser.getNameLoc(), reason); }

  ParseResult region(StringRef) { return parser.parseRegion(*state.addRegion()); }

  ParseResult regions(StringRef) {
    std::unique_ptr<Region> first;
    const OptionalParseResult parsed = parser.parseOptionalRegion(first);
    if (!parsed.has_value() || failed(*parsed))
      return success(!parsed.has_value());
    state.addRegion(std::move(first));
    while (succeeded(parser.parseOptionalComma()))
      if (region(""))
        return failure();
    return success();
  }

  // The verifier checks that the attribute is of the right kind.
  ParseResult attribute(StringRef name, Type type) {
    Attribute value;
    return parser.parseAttribute(value, type, name, state.attributes);
  }
  ParseResult int_attribute(StringRef name) {
    return attribute(name, parser.getBuilder().getI64Type());
  }
  ParseResult float_attribute(StringRef name) {
    return attribute(name, parser.getBuilder().getF64Type());
  }
  ParseResult bool_attribute(StringRef name) {
    return attribute(name, parser.getBuilder().getI1Type());
  }
  ParseResult string_attribute(StringRef name) {
    return attribute(name, parser.getBuilder().getNoneType());
  }
  ParseResult any_attribute(StringRef name) { return attribute(name, {}); }
  ParseResult other_attributes(StringRef) { return parser.parseOptionalAttrDict(state.attributes); }

  OpAsmParser &parser;
  OperationState &state;
  SmallVector<OpAsmParser::UnresolvedOperand> operands;
  SmallVector<Type> operand_types; // null while open
};

class Writer {
public:
  Writer(OpAsmPrinter &printer, Operation *op)
      : printer(printer), op(op), remaining(op->getOperands()) {}

  void write(Piece piece) {
    const auto step = llvm::StringSwitch<void (Writer::*)(StringRef)>(piece.directive)
                          .Case("", &Writer::literal)
                          .Case("operand", &Writer::operand)
                          .Case("operands", &Writer::operand_list)
                          .Case("types", &Writer::types)
                          .Case("results", &Writer::results)
                          .Case("signature", &Writer::signature)
                          .Case("function", &Writer::function)
                          .Case("yielded", &Writer::yielded)
                          .Case("region", &Writer::region)
                          .Case("regions", &Writer::regions)
                          .Cases({"int", "float", "bool", "string"}, &Writer::bare_attribute)
                          .Case("map", &Writer::map_attribute)
                          .Case("attr", &Writer::any_attribute)
                          .Case("attrs", &Writer::other_attributes)
                          .Default(nullptr);
    if (step)
      (this->*step)(piece.text);
  }

private:
  void literal(StringRef text) { printer << text; }

  void take_operands(size_t count, bool fixed) {
    const OperandRange taken = remaining.take_front(count);
    remaining = remaining.drop_front(count);
    printer << taken;
    if (!fixed)
      llvm::append_range(open_types, taken.getTypes());
  }
  void operand(StringRef type) { take_operands(1, !type.empty()); }
  void operand_list(StringRef type) { take_operands(remaining.size(), !type.empty()); }

  void types(StringRef) { llvm::interleaveComma(open_types, printer); }
  void results(StringRef) { llvm::interleaveComma(op->getResultTypes(), printer); }
  void function(StringRef) { printer.printFunctionalType(open_types, op->getResultTypes()); }

  void signature(StringRef) {
    types("");
    if (!open_types.empty() && op->getNumResults())
      printer << " -> ";
    results("");
  }

  void yielded(StringRef prefix) {
    if (remaining.empty())
      return;
    printer << prefix;
    operand_list("");
    printer << " : ";
    types("");
  }

  void region(StringRef) { printer.printRegion(op->getRegion(next_region++)); }

  void regions(StringRef) {
    while (next_region < op->getNumRegions()) {
      printer << (next_region ? ", " : " ");
      region("");
    }
  }

  void bare_attribute(StringRef name) { printer.printAttributeWithoutType(op->getAttr(name)); }
  void any_attribute(StringRef name) { printer << op->getAttr(name); }
  // Printing the attribute itself would move the map to an alias at the top of the file.
  void map_attribute(StringRef name) {
    printer << "affine_map<" << op->getAttrOfType<AffineMapAttr>(name).getValue() << '>';
  }
  void other_attributes(StringRef) {
    printer.printOptionalAttrDict(op->getDiscardableAttrDictionary().getValue());
  }

  OpAsmPrinter &printer;
  Operation *op;
  OperandRange remaining;
  SmallVector<Type> open_types;
  unsigned next_region = 0;
};

} // namespace

ParseResult parse_op(StringRef syntax, OpAsmParser &parser, OperationState &state) {
  Reader reader(parser, state);
  while (!syntax.empty())
    if (reader.read(take_piece(syntax)))
      return failure();
  return reader.finish();
}

void print_op(StringRef syntax, OpAsmPrinter &printer, Operation *op) {
  Writer writer(printer, op);
  while (!syntax.empty())
    writer.write(take_piece(syntax));
}

} // namespace tallow
