// What a loop only passes on is no state, what depends on that alone is hoisted, and an unused state is dropped.
// CHECK-LABEL: main.translate
// CHECK: = while
// CHECK: exponential
// CHECK: tanh
// CHECK-LABEL: main.sweep
// CHECK: exponential
// CHECK: = while
// CHECK-NOT: {{exponential|tanh}}
// CHECK-LABEL: main.scatters
func.func @main(%x: tensor<100xf32>, %trips: tensor<i32>) -> tensor<100xf32> {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %one = stablehlo.constant dense<1> : tensor<i32>
  %end:4 = stablehlo.while(%trip = %zero, %sum = %x, %same = %x, %unused = %x) : tensor<i32>, tensor<100xf32>, tensor<100xf32>, tensor<100xf32> cond {
    %more = stablehlo.compare LT, %trip, %trips : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %next = stablehlo.add %trip, %one : tensor<i32>
    %term = stablehlo.exponential %same : tensor<100xf32>
    %new = stablehlo.add %sum, %term : tensor<100xf32>
    %other = stablehlo.tanh %unused : tensor<100xf32>
    stablehlo.return %next, %new, %same, %other : tensor<i32>, tensor<100xf32>, tensor<100xf32>, tensor<100xf32>
  }
  return %end#1 : tensor<100xf32>
}
