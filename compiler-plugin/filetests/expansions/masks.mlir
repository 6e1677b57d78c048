// CHECK: stablehlo.select %arg1, %arg0
func.func @main(%a: tensor<4xf32>, %b: tensor<4xi1>) -> tensor<4xf32> {
  %mask = stablehlo.convert %b : (tensor<4xi1>) -> tensor<4xf32>
  %y = stablehlo.multiply %a, %mask : tensor<4xf32>
  return %y : tensor<4xf32>
}
