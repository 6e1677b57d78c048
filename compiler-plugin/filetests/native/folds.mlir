// Only a fold that is proved to be associative may be divided among lanes.
// CHECK-LABEL: main.translate
// CHECK: = reduce {{.*}} by maximum
// CHECK: = reduce {{.*}} by selection
// CHECK: = reduce {{.*}} in order
func.func @main(%x: tensor<100xi32>, %start: tensor<i32>) -> (tensor<i32>, tensor<i32>, tensor<i32>) {
  %plain = stablehlo.reduce(%x init: %start) applies stablehlo.maximum across dimensions = [0] : (tensor<100xi32>, tensor<i32>) -> tensor<i32>
  %greatest = stablehlo.reduce(%x init: %start) across dimensions = [0] : (tensor<100xi32>, tensor<i32>) -> tensor<i32>
    reducer(%old: tensor<i32>, %new: tensor<i32>) {
      %is_less = stablehlo.compare LT, %old, %new : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %kept = stablehlo.select %is_less, %new, %old : tensor<i1>, tensor<i32>
      stablehlo.return %kept : tensor<i32>
    }
  %other = stablehlo.reduce(%x init: %start) across dimensions = [0] : (tensor<100xi32>, tensor<i32>) -> tensor<i32>
    reducer(%old: tensor<i32>, %new: tensor<i32>) {
      %is_less = stablehlo.compare LT, %old, %new : (tensor<i32>, tensor<i32>) -> tensor<i1>
      %gap = stablehlo.subtract %new, %old : tensor<i32>
      %kept = stablehlo.select %is_less, %gap, %old : tensor<i1>, tensor<i32>
      stablehlo.return %kept : tensor<i32>
    }
  return %plain, %greatest, %other : tensor<i32>, tensor<i32>, tensor<i32>
}
