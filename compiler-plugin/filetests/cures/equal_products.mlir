// CHECK-COUNT-2: stablehlo.select
// CHECK: stablehlo.subtract
func.func @main(%a: tensor<4xf32>, %b: tensor<4xf32>) -> tensor<4xf32> {
  %aa = stablehlo.multiply %a, %a : tensor<4xf32>
  %bb = stablehlo.multiply %b, %b : tensor<4xf32>
  %y = stablehlo.subtract %aa, %bb : tensor<4xf32>
  return %y : tensor<4xf32>
}
