// A large matrix that is an argument gets wider strips. A computed one is left to IREE.
// CHECK: flow.dispatch.region
// CHECK-NEXT: linalg.vecmat {compilation_info
// CHECK: linalg.vecmat ins
module {
  func.func @main(%x: tensor<256xf32>, %w: tensor<256x256xf32>) -> tensor<256xf32> {
    %y = stablehlo.dot %x, %w : (tensor<256xf32>, tensor<256x256xf32>) -> tensor<256xf32>
    %v = stablehlo.abs %w : tensor<256x256xf32>
    %z = stablehlo.dot %y, %v : (tensor<256xf32>, tensor<256x256xf32>) -> tensor<256xf32>
    return %z : tensor<256xf32>
  }
}
