// CHECK: "collectives.kernel"{{.*}}potrf
func.func @main(%a: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %y = stablehlo.cholesky %a, lower = true : tensor<3x3xf32>
  return %y : tensor<3x3xf32>
}
