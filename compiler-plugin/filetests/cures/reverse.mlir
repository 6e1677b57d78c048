// CHECK: "collectives.kernel"{{.*}}gather
func.func @main(%a: tensor<4xui8>) -> tensor<4xui8> {
  %y = stablehlo.reverse %a, dims = [0] : tensor<4xui8>
  return %y : tensor<4xui8>
}
