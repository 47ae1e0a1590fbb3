// RUN: tallow-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{unknown torch type 'vector'}}
func.func private @unknown(!torch.vector)

// -----

// expected-error @below {{a size must be '?' or at least 0}}
func.func private @negative_size(!torch.vtensor<[-1],f32>)

// -----

// expected-error @below {{integer value too large}}
func.func private @huge_size(!torch.vtensor<[99999999999999999999],f32>)

// -----

// expected-error @below {{'i64' is not a dtype: an integer must be signed or unsigned}}
func.func private @signless(!torch.vtensor<[2],i64>)

// -----

// expected-error @below {{'f80' is not a dtype}}
func.func private @foreign_dtype(!torch.vtensor<[2],f80>)

// -----

// expected-error @below {{expected ','}}
func.func private @no_dtype(!torch.vtensor<[2]>)

// -----

// expected-error @below {{list takes 1 type(s), not 2}}
func.func private @arity(!torch.list<int, int>)

// -----

// expected-error @below {{types nest more than 32 deep}}
func.func private @nesting(!torch.list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<list<int>>>>>>>>>>>>>>>>>>>>>>>>>>>>>>>>>)
