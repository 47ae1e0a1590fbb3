// DEFINE: %{pack} = tallow-opt %s --linalg-generalize-named-ops --tallow-cpu-pack-operands
// RUN: %{pack}=target=avx2 | FileCheck %s
// RUN: %{pack}=target=AVX512 | FileCheck %s --check-prefix=AVX512
// RUN: %{pack}=target=neon | FileCheck %s --check-prefix=NEON
// RUN: not %{pack}=target=z80 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: there is no CPU target 'z80': the targets are host, avx512, avx2, neon, generic

// CHECK-LABEL: @tiles_follow_the_vector_width
// CHECK:         linalg.pack {{.*}} outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [16]
// CHECK-SAME:      -> tensor<7x40x16xf32>
// CHECK:         tallow.tile = array<i64: 6, 16>
// AVX512-LABEL: @tiles_follow_the_vector_width
// AVX512:        tallow.tile = array<i64: 6, 64>
// NEON-LABEL:  @tiles_follow_the_vector_width
// NEON:          tallow.tile = array<i64: 5, 16>
func.func @tiles_follow_the_vector_width(%a: tensor<30x40xf32>, %b: tensor<40x100xf32>,
                                         %c: tensor<30x100xf32>) -> tensor<30x100xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<30x40xf32>, tensor<40x100xf32>)
                     outs(%c : tensor<30x100xf32>) -> tensor<30x100xf32>
  return %d : tensor<30x100xf32>
}

// CHECK-LABEL: @one_row_gets_a_wide_panel_of_narrow_weights
// CHECK:         linalg.pack {{.*}} -> tensor<4x40x32xbf16>
func.func @one_row_gets_a_wide_panel_of_narrow_weights(%a: tensor<1x40xf32>, %c: tensor<1x100xf32>)
    -> tensor<1x100xf32> {
  %b = arith.constant dense_resource<w> : tensor<40x100xbf16>
  %d = linalg.matmul ins(%a, %b : tensor<1x40xf32>, tensor<40x100xbf16>)
                     outs(%c : tensor<1x100xf32>) -> tensor<1x100xf32>
  return %d : tensor<1x100xf32>
}

// CHECK-LABEL: @one_row_does_not_pay_for_packing_at_run_time
// CHECK-NOT:     linalg.pack
func.func @one_row_does_not_pay_for_packing_at_run_time(
    %a: tensor<1x40xf32>, %b: tensor<40x100xf32>, %c: tensor<1x100xf32>) -> tensor<1x100xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<1x40xf32>, tensor<40x100xf32>)
                     outs(%c : tensor<1x100xf32>) -> tensor<1x100xf32>
  return %d : tensor<1x100xf32>
}

// CHECK-LABEL: @a_filter_has_its_channels_innermost
// CHECK:         linalg.pack {{.*}} outer_dims_perm = [0, 2, 3, 1] {{.*}} -> tensor<2x3x3x8x16xf32>
func.func @a_filter_has_its_channels_innermost(%x: tensor<1x8x9x9xf32>, %w: tensor<32x8x3x3xf32>,
                                               %y: tensor<1x32x7x7xf32>) -> tensor<1x32x7x7xf32> {
  %z = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x8x9x9xf32>, tensor<32x8x3x3xf32>)
                                outs(%y : tensor<1x32x7x7xf32>) -> tensor<1x32x7x7xf32>
  return %z : tensor<1x32x7x7xf32>
}

// CHECK-LABEL: @a_lone_tile_reads_four_streams
// CHECK:         linalg.pack {{.*}} inner_tiles = [64, 32] {{.*}} -> tensor<4x3x64x32xf32>
func.func @a_lone_tile_reads_four_streams(%a: tensor<1x256xf32>, %c: tensor<1x96xf32>)
    -> tensor<1x96xf32> {
  %w = arith.constant dense_resource<w> : tensor<256x96xf32>
  %0 = linalg.matmul ins(%a, %w : tensor<1x256xf32>, tensor<256x96xf32>)
                     outs(%c : tensor<1x96xf32>) -> tensor<1x96xf32>
  return %0 : tensor<1x96xf32>
}

// CHECK-LABEL: @a_tile_is_narrowed_or_widened_to_fit_the_columns
// CHECK:         tallow.tile = array<i64: 4, 24>
func.func @a_tile_is_narrowed_or_widened_to_fit_the_columns(
    %a: tensor<30x40xf32>, %b: tensor<40x24xf32>, %c: tensor<30x24xf32>) -> tensor<30x24xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<30x40xf32>, tensor<40x24xf32>)
                     outs(%c : tensor<30x24xf32>) -> tensor<30x24xf32>
  return %0 : tensor<30x24xf32>
}

// CHECK-LABEL: @a_constant_filter_is_spread_for_winograd
// CHECK:         tensor.generate
// CHECK:         linalg.pack {{.*}} -> tensor<2x5x5x16x16xf32>
// CHECK:         tensor.extract_slice {{.*}} [32, 16, 3, 3] [1, 1, 2, 2]
// CHECK:         tallow.winograd
func.func @a_constant_filter_is_spread_for_winograd(%x: tensor<1x16x9x9xf32>,
                                                    %y: tensor<1x32x7x7xf32>)
    -> tensor<1x32x7x7xf32> {
  %w = arith.constant dense_resource<filter> : tensor<32x16x3x3xf32>
  %0 = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x16x9x9xf32>, tensor<32x16x3x3xf32>)
                                outs(%y : tensor<1x32x7x7xf32>) -> tensor<1x32x7x7xf32>
  return %0 : tensor<1x32x7x7xf32>
}
