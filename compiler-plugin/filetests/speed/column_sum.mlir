// CHECK: "collectives.kernel"{{.*}}product
func.func @main(%a: tensor<1024x64xf32>, %b: tensor<f32>) -> tensor<64xf32> {
  %y = stablehlo.reduce(%a init: %b) applies stablehlo.add across dimensions = [0] : (tensor<1024x64xf32>, tensor<f32>) -> tensor<64xf32>
  return %y : tensor<64xf32>
}
