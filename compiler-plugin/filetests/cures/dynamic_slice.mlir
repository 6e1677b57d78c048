// CHECK: stablehlo.dynamic_slice{{.*}} : (tensor<300xf32>, tensor<i64>)
func.func @main(%a: tensor<300xf32>, %b: tensor<ui8>) -> tensor<2xf32> {
  %y = stablehlo.dynamic_slice %a, %b, sizes = [2] : (tensor<300xf32>, tensor<ui8>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
