// A trip sums the gradient of the one before, and gathers the weights of the one after.
// CHECK-LABEL: main.plan.txt
// CHECK: call all_gather
// CHECK: while
// CHECK-DAG: start {{.*}} call all_reduce
// CHECK-DAG: start {{.*}} call all_gather
// CHECK: call product
// CHECK: wait
// CHECK: yield
// CHECK: call all_reduce
!m = tensor<256x256xf32>
!shards = tensor<8x128x256xf32>
func.func @main(%shards: !shards, %start: !m) -> (!m, !m) {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %layers = stablehlo.constant dense<8> : tensor<i32>
  %out:3 = stablehlo.while(%i = %zero, %x = %start, %total = %start) : tensor<i32>, !m, !m
  cond {
    %goes_on = stablehlo.compare LT, %i, %layers : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %goes_on : tensor<i1>
  } do {
    %layer = stablehlo.dynamic_slice %shards, %i, %zero, %zero, sizes = [1, 128, 256] : (!shards, tensor<i32>, tensor<i32>, tensor<i32>) -> tensor<1x128x256xf32>
    %shard = stablehlo.reshape %layer : (tensor<1x128x256xf32>) -> tensor<128x256xf32>
    %w = "stablehlo.all_gather"(%shard) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>, all_gather_dim = 0 : i64} : (tensor<128x256xf32>) -> !m
    %y = stablehlo.dot %x, %w : (!m, !m) -> !m
    %squares = stablehlo.multiply %y, %y : !m
    %sum = "stablehlo.all_reduce"(%squares) ({ ^bb0(%p: tensor<f32>, %q: tensor<f32>): %r = stablehlo.add %p, %q : tensor<f32> stablehlo.return %r : tensor<f32> }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (!m) -> !m
    %more = stablehlo.add %total, %sum : !m
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %y, %more : tensor<i32>, !m, !m
  }
  return %out#1, %out#2 : !m, !m
}
