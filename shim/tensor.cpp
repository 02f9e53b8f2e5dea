// Tensors and operators.
#include "bridge.h"

#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>
#include <atomic>
#include <cstdio>

static_assert(TS_BYTE == int(at::kByte) && TS_INT64 == int(at::kLong) && TS_FLOAT32 == int(at::kFloat) &&
              TS_FLOAT64 == int(at::kDouble) && TS_BFLOAT16 == int(at::kBFloat16));

namespace
{

thread_local char last_error[1024];
std::atomic<int64_t> live_tensors;

at::TensorOptions options(ts_dtype dtype, ts_device device)
{
    return at::TensorOptions(at::ScalarType(dtype)).device(device == TS_CUDA ? at::kCUDA : at::kCPU);
}

c10::IValue translate(const ts_arg &arg)
{
    switch (arg.kind) {
    case TS_TENSOR:
        return arg.as.tensor->value;
    case TS_TENSORS: {
        c10::List<at::Tensor> list;
        for (size_t i = 0; i < arg.count; i++)
            list.push_back(arg.as.tensors[i]->value);
        return list;
    }
    case TS_INT:
        return arg.as.integer;
    case TS_INTS:
        return at::IntArrayRef(arg.as.integers, arg.count);
    case TS_REAL:
        return arg.as.real;
    case TS_BOOL:
        return arg.as.integer != 0;
    case TS_BOOLS: {
        c10::List<bool> list;
        for (size_t i = 0; i < arg.count; i++)
            list.push_back(arg.as.integers[i] != 0);
        return list;
    }
    case TS_TEXT:
        return arg.as.text;
    case TS_UNDEFINED:
        return at::Tensor();
    case TS_NONE:
        break;
    }
    return {};
}

c10::OperatorHandle find_operator(std::string_view name)
{
    const size_t dot = std::min(name.find('.'), name.size());
    const std::string base = "aten::" + std::string(name.substr(0, dot));
    const std::string overload(name.substr(std::min(dot + 1, name.size())));
    return c10::Dispatcher::singleton().findSchemaOrThrow(base.c_str(), overload.c_str());
}

} // namespace

ts_tensor *shim::wrap(at::Tensor tensor)
{
    if (!tensor.defined())
        return nullptr;
    auto *wrapped = new ts_tensor{std::move(tensor)};
    live_tensors++;
    return wrapped;
}

void shim::set_error(const char *message) noexcept
{
    std::snprintf(last_error, sizeof last_error, "%s", message);
}

const char *ts_error()
{
    return last_error;
}

bool ts_empty(ts_dtype dtype, ts_device device, const int64_t *shape, int rank, ts_tensor **out)
{
    return shim::guard(
        [&] { *out = shim::wrap(at::empty(at::IntArrayRef(shape, rank), options(dtype, device))); });
}

bool ts_borrow(void *data, ts_dtype dtype, ts_device device, int64_t rows, int64_t columns, int64_t stride,
               ts_tensor **out)
{
    return shim::guard([&] {
        *out = shim::wrap(at::from_blob(data, {rows, columns}, {stride, 1}, options(dtype, device)));
    });
}

bool ts_convert(const ts_tensor *tensor, ts_dtype dtype, ts_device device, ts_tensor **out)
{
    return shim::guard([&] { *out = shim::wrap(tensor->value.to(options(dtype, device))); });
}

bool ts_share(const ts_tensor *tensor, ts_tensor **out)
{
    return shim::guard([&] { *out = shim::wrap(tensor->value); });
}

bool ts_describe(const ts_tensor *tensor, ts_info *info)
{
    return shim::guard([&] {
        const at::Tensor &value = tensor->value;
        TORCH_CHECK(value.dim() <= TS_MAX_RANK, "a tensor has too many dimensions");
        info->rank = int(value.dim());
        std::ranges::copy(value.sizes(), info->shape);
        info->count = value.numel();
        info->dtype = int(value.scalar_type());
        info->device = value.is_cuda() ? TS_CUDA : TS_CPU;
        info->contiguous = value.is_contiguous();
        info->data = value.data_ptr();
    });
}

void ts_free(ts_tensor *tensor)
{
    if (tensor != nullptr)
        live_tensors--;
    delete tensor;
}

int64_t ts_live_tensors()
{
    return live_tensors;
}

bool ts_call(const char *name, const ts_arg *args, size_t n_args, ts_tensor **results, size_t n_results)
{
    return shim::guard([&] {
        const c10::OperatorHandle handle = find_operator(name);
        torch::jit::Stack stack;
        for (size_t i = 0; i < n_args; i++)
            stack.push_back(translate(args[i]));
        handle.schema().checkAndNormalizeInputs<c10::Type>(stack);
        handle.callBoxed(stack);
        for (size_t i = 0; i < n_results; i++)
            results[i] = stack.at(i).isNone() ? nullptr : shim::wrap(stack.at(i).toTensor());
    });
}
