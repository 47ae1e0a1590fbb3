// RUN: tallow-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{the tallow dialect has no attribute 'tallow.tile'}}
func.func private @undeclared() attributes {tallow.tile}

// -----

// expected-error @+1 {{'tallow.target' must be a string on a module}}
func.func private @misplaced() attributes {tallow.target = "avx2"}

// -----

// expected-error @+1 {{'tallow.config' must be a dictionary on a kernel}}
func.func private @not_a_kernel() attributes {tallow.config = {mr = 6}}

// -----

// expected-error @+1 {{'tallow.config' has no key 'height'}}
func.func private @unknown_key() attributes {tallow.kernel, tallow.config = {height = 6}}

// -----

// expected-error @+1 {{'mr' in 'tallow.config' must be an integer from 1 to 128}}
func.func private @empty_tile() attributes {tallow.kernel, tallow.config = {mr = 0}}

// -----

// expected-error @+1 {{'instruction' in 'tallow.config' must be one of "fma", "mma", "wgmma"}}
func.func private @unknown_name() attributes {tallow.kernel, tallow.config = {instruction = "amx"}}

// -----

// expected-error @+1 {{'tallow.innermost_dim' must be a dimension of a tensor argument or result}}
func.func private @no_such_dim(tensor<2x3xf32> {tallow.innermost_dim = 2})

// -----

// expected-error @+1 {{'tallow.promoted' must be a unit on an argument or a result that is a tensor of f16 or bf16}}
func.func private @not_half() -> (tensor<2xf64> {tallow.promoted})

// -----

// expected-error @+1 {{'tallow.sizes' must be the position of an index argument for each dynamic size}}
func.func private @size_is_a_tensor(tensor<?xf32> {tallow.sizes = array<i64: 0>}, index)

// -----

func.func private @step() -> tensor<2xf32>
func.func @offsets_for_other_results() {
  // expected-error @+1 {{'tallow.arena_offsets' must be an offset or -1 for each result of a call}}
  %0 = call @step() {tallow.arena_offsets = array<i64: 0, 64>} : () -> tensor<2xf32>
  return
}
