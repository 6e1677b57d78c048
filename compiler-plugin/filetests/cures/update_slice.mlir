// CHECK: "collectives.kernel"{{.*}}update_slice
func.func @main(%a: tensor<8xf32>, %b: tensor<2xf32>, %c: tensor<i32>) -> tensor<8xf32> {
  %y = stablehlo.dynamic_update_slice %a, %b, %c : (tensor<8xf32>, tensor<2xf32>, tensor<i32>) -> tensor<8xf32>
  return %y : tensor<8xf32>
}
