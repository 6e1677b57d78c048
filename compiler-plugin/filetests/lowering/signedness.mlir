// StableHLO's signless integers compare signed. The stock compiler takes them as unsigned.
// CHECK: flow.collective.all_reduce minimum, si32
// CHECK: flow.collective.all_reduce minimum, ui32
module {
  func.func @main(%x: tensor<4xi32>, %u: tensor<4xui32>) -> (tensor<4xi32>, tensor<4xui32>) {
    %y = "stablehlo.all_reduce"(%x) ({ ^bb0(%a: tensor<i32>, %b: tensor<i32>): %c = stablehlo.minimum %a, %b : tensor<i32> stablehlo.return %c : tensor<i32> }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xi32>) -> tensor<4xi32>
    %z = "stablehlo.all_reduce"(%u) ({ ^bb0(%a: tensor<ui32>, %b: tensor<ui32>): %c = stablehlo.minimum %a, %b : tensor<ui32> stablehlo.return %c : tensor<ui32> }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<4xui32>) -> tensor<4xui32>
    return %y, %z : tensor<4xi32>, tensor<4xui32>
  }
}
