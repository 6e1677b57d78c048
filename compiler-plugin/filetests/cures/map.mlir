// CHECK-NOT: stablehlo.map
// CHECK: "collectives.kernel"{{.*}}power
func.func @main(%a: tensor<4xf64>, %b: tensor<4xf64>) -> tensor<4xf64> {
  %y = "stablehlo.map"(%a, %b) ({
  ^bb0(%p: tensor<f64>, %q: tensor<f64>):
    %r = stablehlo.power %p, %q : tensor<f64>
    stablehlo.return %r : tensor<f64>
  }) {dimensions = array<i64: 0>} : (tensor<4xf64>, tensor<4xf64>) -> tensor<4xf64>
  return %y : tensor<4xf64>
}
