// Two ops with one grouping share a channel, which is split at module start and never in a function.
// CHECK: collectives.manifest
// CHECK: util.initializer
// CHECK: flow.channel.split
// CHECK-NOT: flow.channel.split
// CHECK: util.func public @main
// CHECK-NOT: flow.channel.
// CHECK: util.global.load @_collectives_channel0
// CHECK: flow.collective.all_reduce sum, f32
// CHECK-NOT: flow.channel.
// CHECK: util.global.load @_collectives_channel0
// CHECK: flow.collective.all_reduce sum, f32
// CHECK-NOT: flow.channel.
module {
  func.func @main(%x: tensor<4xf32>) -> (tensor<4xf32>) {
    %first = "stablehlo.all_reduce"(%x) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): %c = stablehlo.add %a, %b : tensor<f32> stablehlo.return %c : tensor<f32> }) {replica_groups = dense<[[0, 2], [1, 3]]> : tensor<2x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
    %y = "stablehlo.all_reduce"(%first) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>): %c = stablehlo.add %a, %b : tensor<f32> stablehlo.return %c : tensor<f32> }) {replica_groups = dense<[[1, 3], [0, 2]]> : tensor<2x2xi64>} : (tensor<4xf32>) -> tensor<4xf32>
    return %y : tensor<4xf32>
  }
}
