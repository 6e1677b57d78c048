// One nest makes the new interior and keeps the old border.
// CHECK-LABEL: main.plan.txt
// CHECK-NOT: update
// CHECK: = elementwise {{.*}} fuses(add, concatenate)
// CHECK-NOT: update
func.func @main(%u: tensor<100x100xf32>) -> tensor<100x100xf32> {
  %above = stablehlo.slice %u [0:98, 0:100] : (tensor<100x100xf32>) -> tensor<98x100xf32>
  %below = stablehlo.slice %u [2:100, 0:100] : (tensor<100x100xf32>) -> tensor<98x100xf32>
  %interior = stablehlo.add %above, %below : tensor<98x100xf32>
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %new = stablehlo.dynamic_update_slice %u, %interior, %one, %zero
    : (tensor<100x100xf32>, tensor<98x100xf32>, tensor<i32>, tensor<i32>) -> tensor<100x100xf32>
  return %new : tensor<100x100xf32>
}
