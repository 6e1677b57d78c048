// An update in place stays behind a reader that waits for a collective, sooner than have its array copied.
// CHECK-LABEL: main.plan.txt
// CHECK-NOT: copy
// CHECK: start {{.*}} call send_recv
// CHECK: fuses(sine)
// CHECK: wait
// CHECK-NEXT: fuses(multiply)
// CHECK-NEXT: update
// CHECK-NOT: copy
!u = tensor<32x8192xf32>
!row = tensor<1x8192xf32>
func.func @main(%x: !u, %row: !row, %at: tensor<i32>) -> (!u, !u) {
  %theirs = "stablehlo.collective_permute"(%x) {source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>} : (!u) -> !u
  %u = stablehlo.sine %x : !u
  %stored = stablehlo.optimization_barrier %u : !u
  %mixed = stablehlo.multiply %stored, %theirs : !u
  %new = stablehlo.dynamic_update_slice %stored, %row, %at, %at : (!u, !row, tensor<i32>, tensor<i32>) -> !u
  return %new, %mixed : !u, !u
}
