// CHECK: "collectives.kernel"{{.*}}log1p
func.func @main(%a: tensor<4xf64>) -> tensor<4xf64> {
  %y = stablehlo.log_plus_one %a : tensor<4xf64>
  return %y : tensor<4xf64>
}
