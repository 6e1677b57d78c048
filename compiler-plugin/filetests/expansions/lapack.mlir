// CHECK: "collectives.kernel"{{.*}}potrf
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %y, %info = stablehlo.custom_call @lapack_spotrf_ffi(%a) {mhlo.backend_config = {uplo = 76 : ui8}}
    : (tensor<3x3xf32>) -> (tensor<3x3xf32>, tensor<i32>)
  return %y : tensor<3x3xf32>
}
