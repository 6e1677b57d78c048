// An update in place waits for the collective that reads its array, sooner than have that copied.
// CHECK-LABEL: main.plan
// CHECK-NOT: copy
// CHECK: start {{.*}} call send_recv
// CHECK: fuses(cosine)
// CHECK-NEXT: wait
// CHECK-NEXT: update
// CHECK-NOT: copy
!u = tensor<32x8192xf32>
!face = tensor<1x8192xf32>
func.func @main(%x: !u, %row: !face, %at: tensor<i32>) -> (!u, !face, !face) {
  %u = stablehlo.sine %x : !u
  %last = stablehlo.slice %u [31:32, 0:8192] : (!u) -> !face
  %halo = "stablehlo.collective_permute"(%last) {source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>} : (!face) -> !face
  %new = stablehlo.dynamic_update_slice %u, %row, %at, %at : (!u, !face, tensor<i32>, tensor<i32>) -> !u
  %other = stablehlo.cosine %row : !face
  return %new, %halo, %other : !u, !face, !face
}
