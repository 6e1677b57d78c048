// CHECK: stablehlo.pad %arg0{{.*}} -> tensor<1x4x1xf32>
// CHECK: stablehlo.convolution
func.func @main(%a: tensor<1x5x1xf32>, %b: tensor<2x1x1xf32>) -> tensor<1x2x1xf32> {
  %y = stablehlo.convolution(%a, %b) dim_numbers = [b, 0, f]x[0, i, o]->[b, 0, f], window = {stride = [2]}
    {batch_group_count = 1 : i64, feature_group_count = 1 : i64} : (tensor<1x5x1xf32>, tensor<2x1x1xf32>) -> tensor<1x2x1xf32>
  return %y : tensor<1x2x1xf32>
}
