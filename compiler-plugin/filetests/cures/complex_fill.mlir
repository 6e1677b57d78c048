// CHECK-COUNT-2: stablehlo.pad{{.*}} -> tensor<4xf64>
// CHECK: stablehlo.complex
func.func @main(%a: tensor<2xcomplex<f64>>, %b: tensor<complex<f64>>) -> tensor<4xcomplex<f64>> {
  %y = stablehlo.pad %a, %b, low = [1], high = [1], interior = [0] : (tensor<2xcomplex<f64>>, tensor<complex<f64>>) -> tensor<4xcomplex<f64>>
  return %y : tensor<4xcomplex<f64>>
}
