// Each sum starts when its operand is ready, whatever the program's order, and is waited for at the end.
// CHECK-LABEL: main.plan.txt
// CHECK: fuses(sine)
// CHECK-NEXT: start
// CHECK-NEXT: call product
// CHECK-NEXT: start
// CHECK-NEXT: call product
// CHECK-NEXT: wait
// CHECK-NEXT: wait
!m = tensor<256x256xf32>
func.func @main(%x: !m) -> (!m, !m, !m) {
  %first = stablehlo.sine %x : !m
  %second = stablehlo.dot %first, %x : (!m, !m) -> !m
  %third = stablehlo.dot %second, %x : (!m, !m) -> !m
  %a = "stablehlo.all_reduce"(%second) ({ ^bb0(%p: tensor<f32>, %q: tensor<f32>): %r = stablehlo.add %p, %q : tensor<f32> stablehlo.return %r : tensor<f32> }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (!m) -> !m
  %b = "stablehlo.all_reduce"(%first) ({ ^bb0(%p: tensor<f32>, %q: tensor<f32>): %r = stablehlo.add %p, %q : tensor<f32> stablehlo.return %r : tensor<f32> }) {replica_groups = dense<[[0, 1]]> : tensor<1x2xi64>} : (!m) -> !m
  return %a, %b, %third : !m, !m, !m
}
