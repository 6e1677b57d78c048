// The weights are read twice, yet only one tile's are ever stored.
// CHECK-LABEL: main.tile0-plan
// CHECK: fuses({{.*}}exp
// CHECK-LABEL: main.plan.txt
// CHECK-NOT: 16000000 bytes
// CHECK: call function_0_tile0 for 2000 by
func.func @main(%x: tensor<2000xf32>) -> tensor<2000xf32> {
  %rows = stablehlo.broadcast_in_dim %x, dims = [0] : (tensor<2000xf32>) -> tensor<2000x2000xf32>
  %columns = stablehlo.broadcast_in_dim %x, dims = [1] : (tensor<2000xf32>) -> tensor<2000x2000xf32>
  %apart = stablehlo.subtract %rows, %columns : tensor<2000x2000xf32>
  %weights = stablehlo.exponential %apart : tensor<2000x2000xf32>
  %terms = stablehlo.multiply %weights, %columns : tensor<2000x2000xf32>
  %zero = stablehlo.constant dense<0.0> : tensor<f32>
  %sums = stablehlo.reduce(%terms init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<2000x2000xf32>, tensor<f32>) -> tensor<2000xf32>
  %totals = stablehlo.reduce(%weights init: %zero) applies stablehlo.add across dimensions = [1]
    : (tensor<2000x2000xf32>, tensor<f32>) -> tensor<2000xf32>
  %means = stablehlo.divide %sums, %totals : tensor<2000xf32>
  return %means : tensor<2000xf32>
}
