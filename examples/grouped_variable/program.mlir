// Sums a variable over the ranks that share it, so that each rank reduces only half across blocks.
func.func @main(%variable: tensor<4xf32>) -> tensor<4xf32> {
  // Within each block of four ranks: stride 2, size 2.
  %half = "stablehlo.reduce_scatter"(%variable) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {
    scatter_dimension = 0 : i64, replica_groups = dense<[[0, 2], [1, 3], [4, 6], [5, 7]]> : tensor<4x2xi64>
  } : (tensor<4xf32>) -> tensor<2xf32>
  // Across blocks: stride 4, size 2.
  %total = "stablehlo.all_reduce"(%half) ({
  ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32>
  }) {replica_groups = dense<[[0, 4], [1, 5], [2, 6], [3, 7]]> : tensor<4x2xi64>} : (tensor<2xf32>) -> tensor<2xf32>
  %whole = "stablehlo.all_gather"(%total) {
    all_gather_dim = 0 : i64, replica_groups = dense<[[0, 2], [1, 3], [4, 6], [5, 7]]> : tensor<4x2xi64>
  } : (tensor<2xf32>) -> tensor<4xf32>
  return %whole : tensor<4xf32>
}
