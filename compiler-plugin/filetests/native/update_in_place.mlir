// A donated argument is updated where it lies, and is the result.
// CHECK-LABEL: main.plan.txt
// CHECK: b0: 25600 bytes, argument 0, overwritten
// CHECK-NOT: {{copy|25600 bytes}}
// CHECK: yield %{{[0-9]+}}@b0
func.func @main(%x: tensor<64x100xf32> {jax.buffer_donor = true}, %row: tensor<1x100xf32>, %at: tensor<i32>) -> tensor<64x100xf32> {
  %y = stablehlo.dynamic_update_slice %x, %row, %at, %at : (tensor<64x100xf32>, tensor<1x100xf32>, tensor<i32>, tensor<i32>) -> tensor<64x100xf32>
  return %y : tensor<64x100xf32>
}
