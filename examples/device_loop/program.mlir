// Ten times: loads stream 1 once and stream 2 twice, and stores the sum to stream 3.
!row = tensor<4xf32>
!token = !stablehlo.token
#first = #stablehlo.channel_handle<handle = 1, type = 3>
#second = #stablehlo.channel_handle<handle = 2, type = 3>
#sums = #stablehlo.channel_handle<handle = 3, type = 2>

func.func @main() {
  %zero = stablehlo.constant dense<0> : tensor<i32>
  %start = stablehlo.create_token : !token
  %loop:2 = stablehlo.while(%i = %zero, %t0 = %start) : tensor<i32>, !token
  cond {
    %ten = stablehlo.constant dense<10> : tensor<i32>
    %more = stablehlo.compare LT, %i, %ten : (tensor<i32>, tensor<i32>) -> tensor<i1>
    stablehlo.return %more : tensor<i1>
  } do {
    %a, %t1 = "stablehlo.recv"(%t0) {channel_handle = #first, is_host_transfer = true} : (!token) -> (!row, !token)
    %b, %t2 = "stablehlo.recv"(%t1) {channel_handle = #second, is_host_transfer = true} : (!token) -> (!row, !token)
    %c, %t3 = "stablehlo.recv"(%t2) {channel_handle = #second, is_host_transfer = true} : (!token) -> (!row, !token)
    %ab = stablehlo.add %a, %b : !row
    %sum = stablehlo.add %ab, %c : !row
    %t4 = "stablehlo.send"(%sum, %t3) {channel_handle = #sums, is_host_transfer = true} : (!row, !token) -> !token
    %one = stablehlo.constant dense<1> : tensor<i32>
    %next = stablehlo.add %i, %one : tensor<i32>
    stablehlo.return %next, %t4 : tensor<i32>, !token
  }
  return
}
