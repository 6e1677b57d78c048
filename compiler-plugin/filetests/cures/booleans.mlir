// CHECK: stablehlo.or %arg0, %arg1
func.func @main(%a: tensor<4xi1>, %b: tensor<4xi1>) -> tensor<4xi1> {
  %y = stablehlo.add %a, %b : tensor<4xi1>
  return %y : tensor<4xi1>
}
