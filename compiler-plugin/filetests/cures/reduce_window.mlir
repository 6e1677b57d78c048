// CHECK: stablehlo.pad %arg0
// CHECK: stablehlo.reduce_window
func.func @main(%a: tensor<6xf32>, %b: tensor<f32>) -> tensor<6xf32> {
  %y = "stablehlo.reduce_window"(%a, %b) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %r = stablehlo.maximum %p, %q : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {window_dimensions = array<i64: 3>, padding = dense<1> : tensor<1x2xi64>} : (tensor<6xf32>, tensor<f32>) -> tensor<6xf32>
  return %y : tensor<6xf32>
}
