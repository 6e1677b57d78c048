// One half of the product travels while the other is computed.
// CHECK-LABEL: main.plan.txt
// CHECK: call product
// CHECK-NEXT: start {{.*}} call all_reduce
// CHECK: call product
// CHECK-NEXT: start {{.*}} call all_reduce
// CHECK: wait
!x = tensor<1024x512xf32>
func.func @main(%x: !x, %w: tensor<512x512xf32>) -> !x {
  %part = stablehlo.dot %x, %w : (!x, tensor<512x512xf32>) -> !x
  %sum = "stablehlo.all_reduce"(%part) ({ ^bb0(%p: tensor<f32>, %q: tensor<f32>): %r = stablehlo.add %p, %q : tensor<f32> stablehlo.return %r : tensor<f32> }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (!x) -> !x
  return %sum : !x
}
