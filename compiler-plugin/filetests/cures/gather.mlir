// CHECK: "collectives.kernel"{{.*}}gather
func.func @main(%a: tensor<8x4xf32>, %b: tensor<3x1xi32>) -> tensor<3x4xf32> {
  %y = "stablehlo.gather"(%a, %b) {slice_sizes = array<i64: 1, 4>, dimension_numbers = #stablehlo.gather<
    offset_dims = [1], collapsed_slice_dims = [0], start_index_map = [0], index_vector_dim = 1>} : (tensor<8x4xf32>, tensor<3x1xi32>) -> tensor<3x4xf32>
  return %y : tensor<3x4xf32>
}
