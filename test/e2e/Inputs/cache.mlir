// Three functions around one weight and two tensors of state, which cache.json names. `prefill` and
// `decode` put the rows of x @ w into the cache, and add them to the total. `peek` only reads.
!weight = !torch.vtensor<[4,80],f32>
!cache = !torch.vtensor<[1024,80],f32>
!total = !torch.vtensor<[80],f32>
!scalar = !torch.vtensor<[],f32>
!indices = !torch.list<optional<vtensor>>

func.func @prefill(%x: !torch.vtensor<[?,4],f32>, %at: !torch.vtensor<[?],si64>,
                   %cache: !cache {tallow.name = "cache"}, %total: !total {tallow.name = "total"})
    -> (!total, !cache, !total) {
  %false = torch.constant.bool false
  %none = torch.constant.none
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %w = torch.vtensor.literal(dense_resource<w> : tensor<4x80xf32>) : !weight
  %y = torch.aten.mm %x, %w : !torch.vtensor<[?,4],f32>, !weight -> !torch.vtensor<[?,80],f32>
  %rows = torch.prim.ListConstruct %at : (!torch.vtensor<[?],si64>) -> !indices
  %filled = torch.aten.index_put %cache, %rows, %y, %false
      : !cache, !indices, !torch.vtensor<[?,80],f32>, !torch.bool -> !cache
  %dims = torch.prim.ListConstruct %zero : (!torch.int) -> !torch.list<int>
  %sum = torch.aten.sum.dim_IntList %y, %dims, %false, %none
      : !torch.vtensor<[?,80],f32>, !torch.list<int>, !torch.bool, !torch.none -> !total
  %next = torch.aten.add.Tensor %total, %sum, %one : !total, !total, !torch.int -> !total
  return %sum, %filled, %next : !total, !cache, !total
}

func.func @decode(%total: !total {tallow.name = "total"}, %cache: !cache {tallow.name = "cache"},
                  %x: !torch.vtensor<[1,4],f32>, %at: !torch.vtensor<[1],si64>) -> (!cache, !total) {
  %false = torch.constant.bool false
  %zero = torch.constant.int 0
  %one = torch.constant.int 1
  %w = torch.vtensor.literal(dense_resource<w> : tensor<4x80xf32>) : !weight
  %y = torch.aten.mm %x, %w : !torch.vtensor<[1,4],f32>, !weight -> !torch.vtensor<[1,80],f32>
  %rows = torch.prim.ListConstruct %at : (!torch.vtensor<[1],si64>) -> !indices
  %filled = torch.aten.index_put %cache, %rows, %y, %false
      : !cache, !indices, !torch.vtensor<[1,80],f32>, !torch.bool -> !cache
  %row = torch.aten.squeeze.dim %y, %zero : !torch.vtensor<[1,80],f32>, !torch.int -> !total
  %next = torch.aten.add.Tensor %total, %row, %one : !total, !total, !torch.int -> !total
  return %filled, %next : !cache, !total
}

func.func @peek(%cache: !cache {tallow.name = "cache"}) -> !scalar {
  %none = torch.constant.none
  %sum = torch.aten.sum %cache, %none : !cache, !torch.none -> !scalar
  return %sum : !scalar
}
