// CHECK: "collectives.kernel"{{.*}}fourier
func.func @main(%a: tensor<6xcomplex<f32>>) -> tensor<6xcomplex<f32>> {
  %y = stablehlo.fft %a, type = IFFT, length = [6] : (tensor<6xcomplex<f32>>) -> tensor<6xcomplex<f32>>
  return %y : tensor<6xcomplex<f32>>
}
