// A state that cannot be computed in place changes places with a spare buffer, and is not copied back.
// CHECK-LABEL: main.plan.txt
// CHECK: = while
// CHECK-NOT: copy
// CHECK: rotate
func.func @main(%x: tensor<64x100xf32>, %trips: tensor<i32>) -> tensor<64x100xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %end:2 = stablehlo.while(%trip = %zero, %old = %x) : tensor<i32>, tensor<64x100xf32> cond {
    %more = stablehlo.compare LT, %trip, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %trip, %one : tensor<i32>
    %reversed = stablehlo.reverse %old, dims = [0] : tensor<64x100xf32>
    %new = stablehlo.add %old, %reversed : tensor<64x100xf32>
    stablehlo.return %next, %new : tensor<i32>, tensor<64x100xf32>
  }
  return %end#1 : tensor<64x100xf32>
}
