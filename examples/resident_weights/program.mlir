// Each rank multiplies the step's input by its own weights.
func.func @main(%x: tensor<4x4xf32>, %weights: tensor<4x4xf32>) -> tensor<4x4xf32> {
  %y = stablehlo.dot %x, %weights : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return %y : tensor<4x4xf32>
}
