// CHECK-NOT: stablehlo.transpose
// CHECK: "collectives.kernel"{{.*}}product
func.func @main(%a: tensor<64x128xf32>, %b: tensor<64x128xf32>) -> tensor<64x64xf32> {
  %t = stablehlo.transpose %b, dims = [1, 0] : (tensor<64x128xf32>) -> tensor<128x64xf32>
  %y = stablehlo.dot %a, %t : (tensor<64x128xf32>, tensor<128x64xf32>) -> tensor<64x64xf32>
  return %y : tensor<64x64xf32>
}
