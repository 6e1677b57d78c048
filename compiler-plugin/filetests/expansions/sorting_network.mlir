// CHECK-NOT: stablehlo.sort
// CHECK: stablehlo.select
func.func @main(%a: tensor<4xi32>) -> tensor<4xi32> {
  %y = "stablehlo.sort"(%a) ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %difference = stablehlo.subtract %p, %q : tensor<i32>
    %r = stablehlo.compare LT, %difference, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %r : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}
