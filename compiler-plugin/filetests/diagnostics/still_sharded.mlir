module {
  func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>) {
    // ERROR: run iree-collectives-import
    %y = stablehlo.custom_call @Sharding(%x) {mhlo.sharding = "{devices=[2]<=[2]}"} : (tensor<4xf32>) -> tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
