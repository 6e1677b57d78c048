// CHECK: stablehlo.select
func.func @main(%a: tensor<4xi32>, %b: tensor<4xi32>) -> tensor<4xi32> {
  %y = stablehlo.power %a, %b : tensor<4xi32>
  return %y : tensor<4xi32>
}
