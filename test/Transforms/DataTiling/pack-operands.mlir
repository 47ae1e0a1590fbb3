// DEFINE: %{pack} = tallow-opt %s --linalg-generalize-named-ops --tallow-cpu-pack-operands
// RUN: %{pack}=target=avx2 | FileCheck %s
// RUN: %{pack}=target=AVX512 | FileCheck %s
// RUN: %{pack}=target=neon | FileCheck %s
// RUN: not %{pack}=target=z80 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// UNKNOWN: there is no CPU target 'z80': the targets are host, avx512vnni, avx512, avxvnni, avx2,

// CHECK-LABEL: @a_panel_is_a_cache_line_wide_on_every_cpu
// CHECK:         linalg.pack {{.*}} outer_dims_perm = [1, 0] inner_dims_pos = [1] inner_tiles = [16]
// CHECK-SAME:      -> tensor<7x40x16xf32>
// CHECK:         tallow.strategy = "packed_matmul"
func.func @a_panel_is_a_cache_line_wide_on_every_cpu(%a: tensor<30x40xf32>, %b: tensor<40x100xf32>,
                                         %c: tensor<30x100xf32>) -> tensor<30x100xf32> {
  %d = linalg.matmul ins(%a, %b : tensor<30x40xf32>, tensor<40x100xf32>)
                     outs(%c : tensor<30x100xf32>) -> tensor<30x100xf32>
  return %d : tensor<30x100xf32>
}

// CHECK-LABEL: @one_row_gets_the_same_panels
// CHECK:         linalg.pack {{.*}} -> tensor<7x40x16xbf16>
func.func @one_row_gets_the_same_panels(%a: tensor<1x40xf32>, %c: tensor<1x100xf32>)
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

// CHECK-LABEL: @few_columns_get_half_a_panel
// CHECK:         linalg.pack {{.*}} -> tensor<1x40x8xf32>
func.func @few_columns_get_half_a_panel(%a: tensor<30x40xf32>, %b: tensor<40x5xf32>,
                                        %c: tensor<30x5xf32>) -> tensor<30x5xf32> {
  %0 = linalg.matmul ins(%a, %b : tensor<30x40xf32>, tensor<40x5xf32>)
                     outs(%c : tensor<30x5xf32>) -> tensor<30x5xf32>
  return %0 : tensor<30x5xf32>
}

// CHECK-LABEL: @a_transposed_weight_is_packed_itself
// CHECK:         %[[WEIGHT:.*]] = arith.constant dense_resource<tied>
// CHECK:         linalg.pack %[[WEIGHT]] {{.*}} inner_dims_pos = [0] {{.*}} -> tensor<6x8x16xf32>
func.func @a_transposed_weight_is_packed_itself(%a: tensor<1x8xf32>, %c: tensor<1x96xf32>)
    -> tensor<1x96xf32> {
  %w = arith.constant dense_resource<tied> : tensor<96x8xf32>
  %empty = tensor.empty() : tensor<8x96xf32>
  %t = linalg.transpose ins(%w : tensor<96x8xf32>) outs(%empty : tensor<8x96xf32>)
                        permutation = [1, 0]
  %0 = linalg.matmul ins(%a, %t : tensor<1x8xf32>, tensor<8x96xf32>)
                     outs(%c : tensor<1x96xf32>) -> tensor<1x96xf32>
  return %0 : tensor<1x96xf32>
}

// CHECK-LABEL: @another_function_gathers_from_the_same_packing
// CHECK:         linalg.pack {{.*}} inner_dims_pos = [0] {{.*}} -> tensor<6x8x16xf32>
// CHECK:         %[[VIEW:.*]] = linalg.unpack
// CHECK:         tensor.extract_slice %[[VIEW]]
func.func @another_function_gathers_from_the_same_packing(%row: index) -> tensor<8xf32> {
  %w = arith.constant dense_resource<tied> : tensor<96x8xf32>
  %0 = tensor.extract_slice %w[%row, 0] [1, 8] [1, 1] : tensor<96x8xf32> to tensor<8xf32>
  return %0 : tensor<8xf32>
}

// CHECK-LABEL: @a_constant_filter_is_spread_for_winograd
// CHECK:         tensor.generate
// CHECK:         linalg.pack {{.*}} -> tensor<5x5x2x16x16xf32>
// CHECK:         tensor.extract_slice {{.*}} [32, 16, 3, 3] [1, 1, 2, 2]
// CHECK:         tallow.strategy = "winograd"
func.func @a_constant_filter_is_spread_for_winograd(%x: tensor<1x16x9x9xf32>,
                                                    %y: tensor<1x32x7x7xf32>)
    -> tensor<1x32x7x7xf32> {
  %w = arith.constant dense_resource<filter> : tensor<32x16x3x3xf32>
  %0 = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x16x9x9xf32>, tensor<32x16x3x3xf32>)
                                outs(%y : tensor<1x32x7x7xf32>) -> tensor<1x32x7x7xf32>
  return %0 : tensor<1x32x7x7xf32>
}

// CHECK-LABEL: @a_small_image_shares_that_filter
// CHECK:         tallow.strategy = "winograd"
func.func @a_small_image_shares_that_filter(%x: tensor<1x16x4x4xf32>, %y: tensor<1x32x2x2xf32>)
    -> tensor<1x32x2x2xf32> {
  %w = arith.constant dense_resource<filter> : tensor<32x16x3x3xf32>
  %0 = linalg.conv_2d_nchw_fchw ins(%x, %w : tensor<1x16x4x4xf32>, tensor<32x16x3x3xf32>)
                                outs(%y : tensor<1x32x2x2xf32>) -> tensor<1x32x2x2xf32>
  return %0 : tensor<1x32x2x2xf32>
}

// CHECK-LABEL: @an_argument_is_packed_ahead_of_a_loop
// CHECK:         linalg.pack
// CHECK:         scf.for
// CHECK-NOT:     linalg.pack
// CHECK:         return
func.func @an_argument_is_packed_ahead_of_a_loop(%x: tensor<32x32xf32>, %w: tensor<32x32xf32>, %n: index) -> tensor<32x32xf32> {
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %y = scf.for %i = %zero to %n step %one iter_args(%h = %x) -> tensor<32x32xf32> {
    %next = linalg.matmul ins(%h, %w : tensor<32x32xf32>, tensor<32x32xf32>) outs(%x : tensor<32x32xf32>) -> tensor<32x32xf32>
    scf.yield %next : tensor<32x32xf32>
  }
  return %y : tensor<32x32xf32>
}

// CHECK-LABEL: @a_view_that_all_trips_share_is_packed_ahead_of_the_loop
// CHECK:         linalg.pack
// CHECK:         scf.for
// CHECK-NOT:     linalg.pack
// CHECK:         return
func.func @a_view_that_all_trips_share_is_packed_ahead_of_the_loop(
    %x: tensor<8x32xf32>, %w: tensor<32x32xf32>, %trips: index) -> tensor<8x32xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %last = scf.for %i = %c0 to %trips step %c1 iter_args(%h = %x) -> tensor<8x32xf32> {
    %empty = tensor.empty() : tensor<32x32xf32>
    %t = linalg.transpose ins(%w : tensor<32x32xf32>) outs(%empty : tensor<32x32xf32>) permutation = [1, 0]
    %next = linalg.matmul ins(%h, %t : tensor<8x32xf32>, tensor<32x32xf32>) outs(%x : tensor<8x32xf32>) -> tensor<8x32xf32>
    scf.yield %next : tensor<8x32xf32>
  }
  return %last : tensor<8x32xf32>
}
