// RUN: tallow-opt %s --linalg-generalize-named-ops --tallow-data-tiling=verify-each=true \
// RUN:   --tallow-data-tiling --cse | FileCheck %s

// CHECK-LABEL: @three_filters_of_five_taps_become_fifteen
// CHECK:         tensor.generate
// CHECK:         } : tensor<15x16x5x1xf32>
// CHECK:         linalg.generic {{.*}} outs({{.*}} : tensor<1x15x8x12xf32>) {{.*}} "packed_matmul"
// CHECK:         linalg.generic {{.*}} : tensor<1x15x8x12xf32>, tensor<5xf32>) outs(%arg2
func.func @three_filters_of_five_taps_become_fifteen(%x: tensor<1x16x12x12xf32>,
    %w: tensor<3x16x5x5xf32>, %y: tensor<1x3x8x8xf32>) -> tensor<1x3x8x8xf32> {
  %0 = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x16x12x12xf32>, tensor<3x16x5x5xf32>)
                                outs(%y : tensor<1x3x8x8xf32>) -> tensor<1x3x8x8xf32>
  return %0 : tensor<1x3x8x8xf32>
}

// CHECK-LABEL: @pixels_are_summed_line_by_line
// CHECK:         outs({{.*}} : tensor<1x48x32xf32>) {{.*}} "partial"
// CHECK:         ins({{.*}} : tensor<1x48x32xf32>) outs(%arg3 {{.*}} "partial"
func.func @pixels_are_summed_line_by_line(%x: tensor<1x3x48x64xf32>, %w: tensor<32x3x1x1xf32>,
    %y: tensor<1x32x48x64xf32>, %sums: tensor<1x32xf32>) -> tensor<1x32xf32> {
  %0 = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x3x48x64xf32>, tensor<32x3x1x1xf32>)
                                outs(%y : tensor<1x32x48x64xf32>) -> tensor<1x32x48x64xf32>
  %1 = linalg.reduce {arith.addf} ins(%0 : tensor<1x32x48x64xf32>) outs(%sums : tensor<1x32xf32>)
                     dimensions = [2, 3]
  return %1 : tensor<1x32xf32>
}

// CHECK-LABEL: @a_signal_is_summed_in_pieces
// CHECK:         tensor.pad {{.*}} high[0, 0, 8]
// CHECK:         outs({{.*}} : tensor<1x47x32xf32>) {{.*}} "partial"
// CHECK:           arith.select
func.func @a_signal_is_summed_in_pieces(%x: tensor<1x3x3000xf32>, %w: tensor<32x3x1xf32>,
    %y: tensor<1x32x3000xf32>, %sums: tensor<1x32xf32>) -> tensor<1x32xf32> {
  %0 = linalg.conv_1d_ncw_fcw ins(%x, %w : tensor<1x3x3000xf32>, tensor<32x3x1xf32>)
                              outs(%y : tensor<1x32x3000xf32>) -> tensor<1x32x3000xf32>
  %1 = linalg.reduce {arith.addf} ins(%0 : tensor<1x32x3000xf32>) outs(%sums : tensor<1x32xf32>)
                     dimensions = [2]
  return %1 : tensor<1x32xf32>
}

// CHECK-LABEL: @many_pixels_pay_for_transforming_a_filter_at_each_call
// CHECK:         linalg.pack %arg1 {{.*}} -> tensor<3x3x1x16x16xf32>
// CHECK:         linalg.pack {{.*}} -> tensor<5x5x1x16x16xf32>
// CHECK:         "winograd"
func.func @many_pixels_pay_for_transforming_a_filter_at_each_call(%x: tensor<1x16x34x34xf32>,
    %w: tensor<16x16x3x3xf32>, %y: tensor<1x16x32x32xf32>) -> tensor<1x16x32x32xf32> {
  %0 = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x16x34x34xf32>, tensor<16x16x3x3xf32>)
                                outs(%y : tensor<1x16x32x32xf32>) -> tensor<1x16x32x32xf32>
  return %0 : tensor<1x16x32x32xf32>
}

// CHECK-LABEL: @few_pixels_do_not
// CHECK-NOT:     "winograd"
// CHECK:         "packed_matmul"
func.func @few_pixels_do_not(%x: tensor<1x16x18x18xf32>, %w: tensor<16x16x3x3xf32>,
    %y: tensor<1x16x16x16xf32>) -> tensor<1x16x16x16xf32> {
  %0 = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x16x18x18xf32>, tensor<16x16x3x3xf32>)
                                outs(%y : tensor<1x16x16x16xf32>) -> tensor<1x16x16x16xf32>
  return %0 : tensor<1x16x16x16xf32>
}

// CHECK-LABEL: @an_argument_may_have_its_channels_last
// CHECK:         outs({{.*}} : tensor<1x48x32xf32>) {{.*}} "partial"
func.func @an_argument_may_have_its_channels_last(%x: tensor<1x48x64x32xf32>,
    %sums: tensor<1x32xf32>) -> tensor<1x32xf32> {
  %y = tensor.empty() : tensor<1x32x48x64xf32>
  %0 = linalg.transpose ins(%x : tensor<1x48x64x32xf32>) outs(%y : tensor<1x32x48x64xf32>)
                        permutation = [0, 3, 1, 2]
  %1 = linalg.reduce {arith.addf} ins(%0 : tensor<1x32x48x64xf32>) outs(%sums : tensor<1x32xf32>)
                     dimensions = [2, 3]
  return %1 : tensor<1x32xf32>
}
