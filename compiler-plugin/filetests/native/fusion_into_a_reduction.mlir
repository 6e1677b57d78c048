// A transpose and a product are computed inside the loops of the sum, and only its result is stored.
// CHECK-LABEL: main.plan.txt
// CHECK-NOT: scratch
// CHECK: = reduction {{.*}} reads(%0@b0) fuses(multiply)
// CHECK-NEXT: yield
func.func @main(%x: tensor<64x100xf32>) -> tensor<100xf32> {
  %turned = stablehlo.transpose %x, dims = [1, 0] : (tensor<64x100xf32>) -> tensor<100x64xf32>
  %squares = stablehlo.multiply %turned, %turned : tensor<100x64xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = stablehlo.reduce(%squares init: %zero) applies stablehlo.add across dimensions = [1] : (tensor<100x64xf32>, tensor<f32>) -> tensor<100xf32>
  return %y : tensor<100xf32>
}
