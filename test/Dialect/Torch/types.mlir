// Every type survives text and bytecode, in torch-mlir's spelling.
// RUN: tallow-opt %s --verify-roundtrip | FileCheck %s --strict-whitespace

// CHECK: #[[CSR:.*]] = #sparse_tensor.encoding
#csr = #sparse_tensor.encoding<{map = (i, j) -> (i : dense, j : compressed)}>

// CHECK: @sizes(!torch.vtensor<[],f32>, !torch.vtensor<[0,?,3],f32>, !torch.vtensor<*,f32>)
func.func private @sizes(!torch.vtensor<[],f32>, !torch.vtensor<[0, ?, 3], f32>, !torch.vtensor<*,f32>)

// CHECK: @unknown(!torch.vtensor, !torch.tensor, !torch.vtensor<[2],unk>)
func.func private @unknown(!torch.vtensor<*,unk>, !torch.tensor, !torch.vtensor<[2],unk>)

// CHECK: @integers(!torch.vtensor<*,i1>, !torch.vtensor<*,ui8>, !torch.vtensor<*,si8>, !torch.vtensor<*,si64>)
func.func private @integers(!torch.vtensor<*,i1>, !torch.vtensor<*,ui8>, !torch.vtensor<*,si8>, !torch.vtensor<*,si64>)

// CHECK: @floats(!torch.vtensor<*,bf16>, !torch.vtensor<*,f8E4M3FN>, !torch.vtensor<*,complex<f64>>)
func.func private @floats(!torch.vtensor<*,bf16>, !torch.vtensor<*,f8E4M3FN>, !torch.vtensor<*,complex<f64>>)

// CHECK: @quantized(!torch.vtensor<[4],!torch.qint8>)
func.func private @quantized(!torch.vtensor<[4],!torch.qint8>)

// CHECK: @sparse(!torch.vtensor<[4,4],f32,#[[CSR]]>)
func.func private @sparse(!torch.vtensor<[4,4],f32,#csr>)

// CHECK: @scalars(!torch.int, !torch.float, !torch.bool, !torch.number, !torch.str, !torch.none)
func.func private @scalars(!torch.int, !torch.float, !torch.bool, !torch.number, !torch.str, !torch.none)

// CHECK: @opaque(!torch.Device, !torch.Generator, !torch.any)
func.func private @opaque(!torch.Device, !torch.Generator, !torch.any)

// CHECK: @lists(!torch.list<int>, !torch.list<optional<vtensor<[2],si64>>>)
func.func private @lists(!torch.list<int>, !torch.list<optional<vtensor<[2],si64>>>)

// CHECK: @groups(!torch.tuple<>, !torch.union<int, none>, !torch.dict<str, tuple<int, float>>)
func.func private @groups(!torch.tuple<>, !torch.union<int,none>, !torch.dict<str, tuple<int, float>>)
