// Handlers as a library would write them, against the header that jaxlib ships.

#include <atomic>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <thread>

#include "xla/ffi/api/ffi.h"

namespace ffi = xla::ffi;
using Floats = ffi::Buffer<ffi::F32>;
using NewFloats = ffi::ResultBuffer<ffi::F32>;

// Also gives the operand's sum, and where it was.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    scale,
    [](Floats x, NewFloats y, NewFloats sum, ffi::ResultBuffer<ffi::S32> misalignment, float factor) {
      sum->typed_data()[0] = 0;
      for (size_t i = 0; i < x.element_count(); ++i) {
        y->typed_data()[i] = factor * x.typed_data()[i];
        sum->typed_data()[0] += x.typed_data()[i];
      }
      misalignment->typed_data()[0] = reinterpret_cast<uintptr_t>(x.typed_data()) % 16;
      return factor < 0 ? ffi::Error::InvalidArgument("the factor is negative") : ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>().Ret<Floats>().Ret<ffi::Buffer<ffi::S32>>().Attr<float>("factor"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    read_attributes,
    [](NewFloats y, bool flag, std::string_view word, ffi::Span<const int32_t> list, ffi::Span<const double> same,
       uint8_t byte, int64_t wide, ffi::Dictionary inner) {
      float* found = y->typed_data();
      *found++ = flag;
      *found++ = word.size() + word[1];
      *found++ = list.size() * 100 + list[2];
      *found++ = same.size() + same[1];
      *found++ = byte;
      *found++ = wide;
      *found++ = *inner.get<double>("b");
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Ret<Floats>().Attr<bool>("flag").Attr<std::string_view>("word")
        .Attr<ffi::Span<const int32_t>>("list").Attr<ffi::Span<const double>>("same").Attr<uint8_t>("byte")
        .Attr<int64_t>("wide").Attr<ffi::Dictionary>("inner"));

// Adds one to one element, and gives the low bits of the array's address.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    bump,
    [](ffi::Buffer<ffi::S32> index, Floats x, ffi::ResultBuffer<ffi::U32> address, NewFloats y) {
      y->typed_data()[index.typed_data()[0]] += 1;
      address->typed_data()[0] = reinterpret_cast<uintptr_t>(y->typed_data());
      return x.typed_data() == y->typed_data() ? ffi::Error::Success() : ffi::Error::Internal("they are apart");
    },
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::S32>>().Arg<Floats>().Ret<ffi::Buffer<ffi::U32>>().Ret<Floats>());

// Copies the bytes in their order, whatever the type and the layout.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    copy_bytes,
    [](ffi::AnyBuffer x, ffi::Result<ffi::AnyBuffer> y) {
      std::copy_n(static_cast<char*>(x.untyped_data()), y->size_bytes(), static_cast<char*>(y->untyped_data()));
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<ffi::AnyBuffer>().Ret<ffi::AnyBuffer>());

// Squares each element in a task of its own, after it has returned. A negative one is an error.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    square_later,
    [](ffi::ThreadPool pool, Floats x, NewFloats y) {
      ffi::CountDownPromise done(x.element_count());
      ffi::Future future(done);
      for (size_t i = 0; i < x.element_count(); ++i) {
        pool.Schedule([=, from = x.typed_data(), to = y->typed_data(), threads = pool.num_threads()]() mutable {
          std::this_thread::sleep_for(std::chrono::milliseconds(2));
          to[i] = threads > 0 ? from[i] * from[i] : 0;
          done.CountDown(from[i] < 0 ? ffi::Error(ffi::ErrorCode::kOutOfRange, "below zero") : ffi::Error::Success());
        });
      }
      return future;
    },
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Arg<Floats>().Ret<Floats>());

// Appends a digit to a number that only an effect can reach.
extern "C" {
int64_t digits = 0;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    append_digit,
    [](ffi::Buffer<ffi::S32> digit) {
      digits = digits * 10 + digit.typed_data()[0];
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<ffi::Buffer<ffi::S32>>());

// As a library that orders its calls does, such as mpi4jax.
XLA_FFI_DEFINE_HANDLER_SYMBOL(
    negate_in_turn,
    [](ffi::Token, Floats x, ffi::Result<ffi::Token>, NewFloats y) {
      y->typed_data()[0] = -x.typed_data()[0];
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<ffi::Token>().Arg<Floats>().Ret<ffi::Token>().Ret<Floats>());

extern "C" void untyped_sum(float* sum, const float** terms, void*) { *sum = *terms[0] + *terms[1]; }

struct Counter {
  static ffi::TypeId id;
  std::atomic<int> calls;
};
ffi::TypeId Counter::id = {};

extern "C" void* counter_id() { return &Counter::id; }
extern "C" void* counter_info() {
  static auto info = ffi::MakeTypeInfo<Counter>();
  return &info;
}

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    start_count,
    [](int32_t first) -> ffi::ErrorOr<std::unique_ptr<Counter>> {
      return std::unique_ptr<Counter>(new Counter{{first}});
    },
    ffi::Ffi::BindInstantiate().Attr<int32_t>("first"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    count,
    [](Counter* counter, Floats x, NewFloats y, int32_t) {
      y->typed_data()[0] = x.typed_data()[0] + counter->calls++;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Ctx<ffi::State<Counter>>().Arg<Floats>().Ret<Floats>().Attr<int32_t>("first"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    throw_unless_zero,
    [](Floats x, NewFloats y) {
      float given = y->typed_data()[0] = x.typed_data()[0];
      if (given == 1) throw std::length_error("bad mesh size");
      if (given == 2) throw 2;
      return ffi::Error::Success();
    },
    ffi::Ffi::Bind().Arg<Floats>().Ret<Floats>());
