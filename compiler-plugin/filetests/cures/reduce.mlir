// CHECK-NOT: stablehlo.reduce
// CHECK: "collectives.kernel"{{.*}}power
func.func @main(%a: tensor<3xf64>, %b: tensor<f64>) -> tensor<f64> {
  %y = "stablehlo.reduce"(%a, %b) ({
  ^bb0(%p: tensor<f64>, %q: tensor<f64>):
    %r = stablehlo.power %p, %q : tensor<f64>
    stablehlo.return %r : tensor<f64>
  }) {dimensions = array<i64: 0>} : (tensor<3xf64>, tensor<f64>) -> tensor<f64>
  return %y : tensor<f64>
}
