// CHECK-NOT: custom_call
// CHECK: return %arg0
func.func @main(%a: tensor<4xf32>) -> tensor<4xf32> {
  %y = stablehlo.custom_call @LayoutConstraint(%a) : (tensor<4xf32>) -> tensor<4xf32>
  stablehlo.custom_call @control_dep(%a, %y) {has_side_effect = true} : (tensor<4xf32>, tensor<4xf32>) -> ()
  return %y : tensor<4xf32>
}
