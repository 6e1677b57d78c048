// The transposes cancel only while the remainder is fused. It is a result, so its transpose is stored before it is flattened.
// CHECK-LABEL: main.plan.txt
// CHECK: [[HIDDEN:%[0-9]+@b[0-9]+]] = elementwise {{.*}} fuses(remainder)
// CHECK-NEXT: [[TURNED:%[0-9]+@b[0-9]+]] = elementwise {{.*}} reads([[HIDDEN]]) fuses()
// CHECK-NEXT: = elementwise {{.*}} reads([[TURNED]]) fuses(negate)
func.func @main(%x: tensor<64x100xf32>) -> (tensor<100x64xf32>, tensor<6400xf32>) {
  %turned = stablehlo.transpose %x, dims = [1, 0] : (tensor<64x100xf32>) -> tensor<100x64xf32>
  %hidden = stablehlo.remainder %turned, %turned : tensor<100x64xf32>
  %back = stablehlo.transpose %hidden, dims = [1, 0] : (tensor<100x64xf32>) -> tensor<64x100xf32>
  %flat = stablehlo.reshape %back : (tensor<64x100xf32>) -> tensor<6400xf32>
  %y = stablehlo.negate %flat : tensor<6400xf32>
  return %hidden, %y : tensor<100x64xf32>, tensor<6400xf32>
}
