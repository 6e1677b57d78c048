// What is costly and is read at several places is computed once.
// CHECK-LABEL: main.plan.txt
// CHECK: [[POWERS:%[0-9]+@b[0-9]+]] = elementwise {{.*}} fuses(exponential)
// CHECK-NEXT: = elementwise {{.*}} reads([[POWERS]]) fuses(add)
func.func @main(%x: tensor<100xf32>) -> tensor<100xf32> {
  %powers = stablehlo.exponential %x : tensor<100xf32>
  %reversed = stablehlo.reverse %powers, dims = [0] : tensor<100xf32>
  %y = stablehlo.add %powers, %reversed : tensor<100xf32>
  return %y : tensor<100xf32>
}
