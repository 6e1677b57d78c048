// CHECK: stablehlo.dot{{.*}} -> tensor<f32>
// CHECK: stablehlo.convert{{.*}} -> tensor<f16>
func.func @main(%a: tensor<4xf16>, %b: tensor<4xf16>) -> tensor<f16> {
  %y = stablehlo.dot %a, %b : (tensor<4xf16>, tensor<4xf16>) -> tensor<f16>
  return %y : tensor<f16>
}
