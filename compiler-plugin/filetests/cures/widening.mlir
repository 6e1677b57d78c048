// CHECK: stablehlo.convert
// CHECK: stablehlo.abs
func.func @main(%a: tensor<4xui8>) -> tensor<4xf32> {
  %y = stablehlo.convert %a : (tensor<4xui8>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}
