// CHECK: "collectives.kernel"{{.*}}sort
func.func @main(%a: tensor<100xi32>) -> tensor<100xi32> {
  %y = "stablehlo.sort"(%a) ({
  ^bb0(%p: tensor<i32>, %q: tensor<i32>):
    %r = stablehlo.compare LT, %p, %q : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %r : tensor<i1>
  }) {dimension = 0 : i64} : (tensor<100xi32>) -> tensor<100xi32>
  return %y : tensor<100xi32>
}
