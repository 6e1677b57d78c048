// Joining along an axis that only lengths of 1 precede is a reshape. Uniform code needs no barrier.
// CHECK: util.func public @main
// CHECK-NOT: {{linalg\.|optimization_barrier}}
// CHECK: flow.collective.all_gather f32
// CHECK-NOT: {{linalg\.|optimization_barrier}}
module {
  func.func @main(%x: tensor<1x4xf32>) -> (tensor<1x8xf32>) {
    %y = "stablehlo.all_gather"(%x) {all_gather_dim = 1 : i64, replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (tensor<1x4xf32>) -> tensor<1x8xf32>
    return %y : tensor<1x8xf32>
  }
}
