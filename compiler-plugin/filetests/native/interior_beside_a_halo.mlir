// The rows that need no neighbour are computed while the face travels.
// CHECK-LABEL: main.plan.txt
// CHECK: start {{.*}} call send_recv
// CHECK-NEXT: interior
// CHECK-NEXT: wait
// CHECK-NEXT: border
!u = tensor<32x8192xf32>
!face = tensor<1x8192xf32>
func.func @main(%u: !u) -> !u {
  %last = stablehlo.slice %u [31:32, 0:8192] : (!u) -> !face
  %rest = stablehlo.slice %u [0:31, 0:8192] : (!u) -> tensor<31x8192xf32>
  %halo = "stablehlo.collective_permute"(%last) {source_target_pairs = dense<[[0, 1], [1, 0]]> : tensor<2x2xi64>} : (!face) -> !face
  %moved = stablehlo.concatenate %halo, %rest, dim = 0 : (!face, tensor<31x8192xf32>) -> !u
  %slope = stablehlo.subtract %u, %moved : !u
  return %slope : !u
}
