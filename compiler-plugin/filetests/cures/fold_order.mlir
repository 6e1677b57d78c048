// CHECK: stablehlo.reduce{{.*}}tensor<3x8xi32>
func.func @main(%a: tensor<2x3x4xi32>, %b: tensor<i32>) -> tensor<3xi32> {
  %y = stablehlo.reduce(%a init: %b) across dimensions = [2, 0] : (tensor<2x3x4xi32>, tensor<i32>) -> tensor<3xi32>
    reducer(%old: tensor<i32>, %new: tensor<i32>) {
      stablehlo.return %new : tensor<i32>
    }
  return %y : tensor<3xi32>
}
