// CHECK: stablehlo.convert %arg0{{.*}} -> tensor<4xf32>
func.func @main(%a: tensor<4xf8E5M2>) -> tensor<4xf16> {
  %y = stablehlo.convert %a : (tensor<4xf8E5M2>) -> tensor<4xf16>
  return %y : tensor<4xf16>
}
