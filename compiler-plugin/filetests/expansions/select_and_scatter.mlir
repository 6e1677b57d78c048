// CHECK-NOT: select_and_scatter
// CHECK: "collectives.kernel"{{.*}}scatter
func.func @main(%a: tensor<5xf32>, %b: tensor<3xf32>, %c: tensor<f32>) -> tensor<5xf32> {
  %y = "stablehlo.select_and_scatter"(%a, %b, %c) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %r = stablehlo.compare GE, %p, %q : (tensor<f32>, tensor<f32>) -> tensor<i1>
    stablehlo.return %r : tensor<i1>
  }, {
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %r = stablehlo.add %p, %q : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {window_dimensions = array<i64: 3>} : (tensor<5xf32>, tensor<3xf32>, tensor<f32>) -> tensor<5xf32>
  return %y : tensor<5xf32>
}
