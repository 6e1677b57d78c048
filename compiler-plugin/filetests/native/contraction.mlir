// A product is fused into a sum, but not where the other term is a product too: `a * b - b * a` must be 0.
// CHECK-LABEL: main.sweep
// CHECK: = multiply_add %0, %1, %2
// CHECK-NOT: multiply_add
// CHECK-LABEL: main.scatters
func.func @main(%a: tensor<100xf32>, %b: tensor<100xf32>, %c: tensor<100xf32>) -> (tensor<100xf32>, tensor<100xf32>) {
  %ab = stablehlo.multiply %a, %b : tensor<100xf32>
  %y = stablehlo.add %ab, %c : tensor<100xf32>
  %ac = stablehlo.multiply %a, %c : tensor<100xf32>
  %bc = stablehlo.multiply %b, %c : tensor<100xf32>
  %z = stablehlo.add %ac, %bc : tensor<100xf32>
  return %y, %z : tensor<100xf32>, tensor<100xf32>
}
