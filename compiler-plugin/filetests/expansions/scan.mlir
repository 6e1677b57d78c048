// CHECK: "collectives.kernel"{{.*}}scan
func.func @main(%a: tensor<100xf32>) -> tensor<100xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %y = "stablehlo.reduce_window"(%a, %zero) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %r = stablehlo.add %p, %q : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {window_dimensions = array<i64: 100>, padding = dense<[[99, 0]]> : tensor<1x2xi64>} : (tensor<100xf32>, tensor<f32>) -> tensor<100xf32>
  return %y : tensor<100xf32>
}
