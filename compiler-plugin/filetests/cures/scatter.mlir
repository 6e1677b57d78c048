// CHECK: "collectives.kernel"{{.*}}scatter
func.func @main(%a: tensor<8xf32>, %b: tensor<3x1xi32>, %c: tensor<3xf32>) -> tensor<8xf32> {
  %y = "stablehlo.scatter"(%a, %b, %c) ({
  ^bb0(%p: tensor<f32>, %q: tensor<f32>):
    %r = stablehlo.add %p, %q : tensor<f32>
    stablehlo.return %r : tensor<f32>
  }) {scatter_dimension_numbers = #stablehlo.scatter<
    inserted_window_dims = [0], scatter_dims_to_operand_dims = [0], index_vector_dim = 1>} : (tensor<8xf32>, tensor<3x1xi32>, tensor<3xf32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
