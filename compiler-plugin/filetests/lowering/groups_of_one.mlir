// A collective over groups of one moves nothing.
// CHECK: collectives.manifest
// CHECK-NOT: flow.c
module {
  func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>) {
    %y = "stablehlo.all_reduce"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): %c = stablehlo.add %a, %b : tensor<f32> stablehlo.return %c : tensor<f32> }) {replica_groups = dense<[[0], [1]]> : tensor<2x1xi64>} : (tensor<4xf32>) -> tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
