// Reads and attaches the blobs of dense resources.
#include "Shim/Resources.h"

#include <mlir/CAPI/IR.h>
#include <mlir/IR/BuiltinAttributes.h>
#include <mlir/IR/DialectResourceBlobManager.h>

using namespace mlir;

static DenseResourceElementsAttr as_resource(MlirAttribute attr) {
  return dyn_cast_if_present<DenseResourceElementsAttr>(unwrap(attr));
}

const char *resource_name(MlirAttribute attr) {
  const DenseResourceElementsAttr resource = as_resource(attr);
  // The keys of a StringMap end in a null.
  return resource ? resource.getRawHandle().getKey().data() : nullptr;
}

MlirStringRef resource_bytes(MlirAttribute attr) {
  const DenseResourceElementsAttr resource = as_resource(attr);
  const AsmResourceBlob *blob = resource ? resource.getRawHandle().getBlob() : nullptr;
  if (!blob)
    return {nullptr, 0};
  return {blob->getData().data(), blob->getData().size()};
}

void attach_resource(MlirAttribute attr, const void *data, size_t bytes) {
  // The alignment is what a printed copy of the blob asks of the parser that reads it back.
  const ArrayRef<char> view(static_cast<const char *>(data), bytes);
  as_resource(attr).getRawHandle().getResource()->setBlob(
      UnmanagedAsmResourceBlob::allocateWithAlign(view, alignof(uint64_t)));
}

MlirAttribute retype_resource(MlirAttribute attr, MlirType type) {
  const Attribute retyped = DenseResourceElementsAttr::get(cast<ShapedType>(unwrap(type)),
                                                           as_resource(attr).getRawHandle());
  return wrap(retyped);
}
