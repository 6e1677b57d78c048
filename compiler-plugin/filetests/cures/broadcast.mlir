// CHECK: stablehlo.transpose %arg0, dims = [2, 0, 1]
func.func @main(%a: tensor<2x3x4xf32>) -> tensor<4x2x3xf32> {
  %y = stablehlo.broadcast_in_dim %a, dims = [1, 2, 0] : (tensor<2x3x4xf32>) -> tensor<4x2x3xf32>
  return %y : tensor<4x2x3xf32>
}
