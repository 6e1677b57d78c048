module {
  func.func @main(%x: tensor<4xf32>) -> (tensor<12xf32>) {
    // ERROR: gives tensor<8xf32> with these groups, but declares tensor<12xf32>
    %y = "stablehlo.all_gather"(%x) {all_gather_dim = 0 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xf32>) -> tensor<12xf32>
    return %y : tensor<12xf32>
  }
}
