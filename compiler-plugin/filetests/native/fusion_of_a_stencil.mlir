// Slices, a padding and elementwise ops are one pass.
// CHECK-LABEL: main.plan.txt
// CHECK-NOT: scratch
// CHECK: = elementwise {{.*}} fuses({{.*}}concatenate{{.*}})
// CHECK-NEXT: yield
func.func @main(%x: tensor<100xf32>) -> tensor<100xf32> {
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %padded = stablehlo.pad %x, %zero, low = [1], high = [1], interior = [0] : (tensor<100xf32>, tensor<f32>) -> tensor<102xf32>
  %left = stablehlo.slice %padded [0:100] : (tensor<102xf32>) -> tensor<100xf32>
  %right = stablehlo.slice %padded [2:102] : (tensor<102xf32>) -> tensor<100xf32>
  %y = stablehlo.subtract %right, %left : tensor<100xf32>
  return %y : tensor<100xf32>
}
