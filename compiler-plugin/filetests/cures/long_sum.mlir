// CHECK: stablehlo.reduce{{.*}}tensor<64x256xf32>
// CHECK: stablehlo.reduce{{.*}} -> tensor<f32>
func.func @main(%a: tensor<16384xf32>, %b: tensor<f32>) -> tensor<f32> {
  %y = stablehlo.reduce(%a init: %b) applies stablehlo.add across dimensions = [0] : (tensor<16384xf32>, tensor<f32>) -> tensor<f32>
  return %y : tensor<f32>
}
