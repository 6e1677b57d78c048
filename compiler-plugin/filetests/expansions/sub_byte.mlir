// CHECK-NOT: i4>
// CHECK: stablehlo.multiply{{.*}} : tensor<3xi8>
func.func @main(%a: tensor<3xi8>) -> tensor<3xi8> {
  %n = stablehlo.convert %a : (tensor<3xi8>) -> tensor<3xi4>
  %m = stablehlo.multiply %n, %n : tensor<3xi4>
  %y = stablehlo.convert %m : (tensor<3xi4>) -> tensor<3xi8>
  return %y : tensor<3xi8>
}
