module {
  func.func @main(%x: tensor<4xf32>) -> (tensor<2xf32>) {
    // ERROR: cannot split a dimension of 4 among groups of 3
    %y = "stablehlo.reduce_scatter"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): %c = stablehlo.add %a, %b : tensor<f32> stablehlo.return %c : tensor<f32> }) {scatter_dimension = 0 : i64, replica_groups = dense<[[0, 1, 2]]> : tensor<1x3xi64>} : (tensor<4xf32>) -> tensor<2xf32>
    return %y : tensor<2xf32>
  }
}
