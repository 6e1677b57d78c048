// CHECK: "collectives.kernel"{{.*}}sort
// CHECK-NOT: stablehlo.slice
func.func @main(%a: tensor<9xf32>) -> tensor<2xi32> {
  %values, %y = chlo.top_k(%a, k = 2) : tensor<9xf32> -> (tensor<2xf32>, tensor<2xi32>)
  return %y : tensor<2xi32>
}
