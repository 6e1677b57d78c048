// CHECK: stablehlo.compare
// CHECK: stablehlo.select
func.func @main(%a: tensor<4xf32>) -> tensor<4xi32> {
  %y = stablehlo.convert %a : (tensor<4xf32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}
