// CHECK: "collectives.kernel"{{.*}}potrf
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %both = stablehlo.custom_call @lapack_spotrf_ffi(%a) {mhlo.backend_config = {uplo = 76 : ui8}}
    : (tensor<3x3xf32>) -> tuple<tensor<3x3xf32>, tensor<i32>>
  %y = stablehlo.get_tuple_element %both[0] : (tuple<tensor<3x3xf32>, tensor<i32>>) -> tensor<3x3xf32>
  return %y : tensor<3x3xf32>
}
