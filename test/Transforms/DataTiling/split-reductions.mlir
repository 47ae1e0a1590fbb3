// RUN: tallow-opt %s --linalg-generalize-named-ops --tallow-alter-op-layout=verify-each=true \
// RUN:   --tallow-alter-op-layout --cse | FileCheck %s

// CHECK-LABEL: @threads_share_a_sum_to_one_value
// CHECK:         linalg.generic {{.*}} ["parallel", "reduction"]{{.*}} outs({{.*}} : tensor<64xf32>)
// CHECK:         linalg.generic {{.*}} ["reduction"]{{.*}} outs(%arg1 : tensor<f32>)
// CHECK-NOT:     linalg.generic
func.func @threads_share_a_sum_to_one_value(%x: tensor<1000000xf32>, %y: tensor<f32>)
    -> tensor<f32> {
  %0 = linalg.reduce {arith.addf} ins(%x : tensor<1000000xf32>) outs(%y : tensor<f32>)
                     dimensions = [0]
  return %0 : tensor<f32>
}

// CHECK-LABEL: @columns_are_summed_sixteen_rows_at_a_time
// CHECK:         tensor<16xf32>) outs({{.*}} : tensor<128x1024xf32>)
func.func @columns_are_summed_sixteen_rows_at_a_time(%x: tensor<2048x1024xf32>,
                                                     %y: tensor<1024xf32>) -> tensor<1024xf32> {
  %0 = linalg.reduce {arith.addf} ins(%x : tensor<2048x1024xf32>) outs(%y : tensor<1024xf32>)
                     dimensions = [0]
  return %0 : tensor<1024xf32>
}

// CHECK-LABEL: @rows_are_left_whole
// CHECK-NOT:     tallow.strategy = "partial"
func.func @rows_are_left_whole(%x: tensor<2048x1024xf32>, %y: tensor<2048xf32>)
    -> tensor<2048xf32> {
  %0 = linalg.reduce {arith.addf} ins(%x : tensor<2048x1024xf32>) outs(%y : tensor<2048xf32>)
                     dimensions = [1]
  return %0 : tensor<2048xf32>
}

// CHECK-LABEL: @a_dynamic_sum_has_parts_of_a_set_length
// CHECK:         tensor.pad
// CHECK:         linalg.generic {{.*}} tensor<16384xf32>) outs({{.*}} : tensor<?xf32>)
// CHECK:           arith.cmpi slt, {{.*}} {tallow.ragged}
// CHECK:         linalg.generic {{.*}} ["reduction"]{{.*}} outs(%arg1 : tensor<f32>)
func.func @a_dynamic_sum_has_parts_of_a_set_length(%x: tensor<?xf32>, %y: tensor<f32>)
    -> tensor<f32> {
  %0 = linalg.reduce {arith.addf} ins(%x : tensor<?xf32>) outs(%y : tensor<f32>) dimensions = [0]
  return %0 : tensor<f32>
}
