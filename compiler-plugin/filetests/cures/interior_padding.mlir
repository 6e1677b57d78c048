// CHECK: stablehlo.pad{{.*}}interior = [0, 0]
// CHECK-NOT: interior = [1]
func.func @main(%a: tensor<3xf32>, %b: tensor<f32>) -> tensor<5xf32> {
  %y = stablehlo.pad %a, %b, low = [0], high = [0], interior = [1] : (tensor<3xf32>, tensor<f32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}
