// CHECK: stablehlo.reduce{{.*}} -> tensor<f64>
func.func @main(%a: tensor<?xf32>, %b: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.reduce(%a init: %b) applies stablehlo.add across dimensions = [0] : (tensor<?xf32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
