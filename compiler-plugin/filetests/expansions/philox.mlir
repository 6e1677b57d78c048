// CHECK-NOT: rng_bit_generator
// CHECK: stablehlo.xor
func.func @main(%state: tensor<2xui64>) -> tensor<6xui32> {
  %next, %bits = stablehlo.rng_bit_generator %state, algorithm = DEFAULT
    : (tensor<2xui64>) -> (tensor<2xui64>, tensor<6xui32>)
  return %bits : tensor<6xui32>
}
