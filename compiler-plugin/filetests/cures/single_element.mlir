// CHECK: "collectives.kernel"{{.*}}gather
func.func @main(%a: tensor<4xf32>) -> tensor<1xf32> {
  %y = stablehlo.slice %a [2:3] : (tensor<4xf32>) -> tensor<1xf32>
  return %y : tensor<1xf32>
}
