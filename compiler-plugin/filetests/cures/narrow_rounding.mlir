// CHECK: stablehlo.add{{.*}} : tensor<4xf32>
// CHECK: stablehlo.shift_right_logical
func.func @main(%a: tensor<4xbf16>, %b: tensor<4xbf16>) -> tensor<4xbf16> {
  %y = stablehlo.add %a, %b : tensor<4xbf16>
  return %y : tensor<4xbf16>
}
