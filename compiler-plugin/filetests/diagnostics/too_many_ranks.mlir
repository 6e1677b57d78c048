module {
  func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>) {
    // ERROR: at most 32767 ranks
    %y = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 4000000000]]> : tensor<1x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
