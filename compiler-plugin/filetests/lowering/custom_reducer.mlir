// A region that the channel lacks is folded in compiled code, in group order.
// CHECK: flow.collective.all_gather f32
// CHECK: scf.for
// CHECK: arith.subf
module {
  func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>) {
    %y = "stablehlo.all_reduce"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): %c = stablehlo.subtract %a, %b : tensor<f32> stablehlo.return %c : tensor<f32> }) {replica_groups = dense<[[0, 1, 2]]> : tensor<1x3xi64>} : (tensor<4xf32>) -> tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
